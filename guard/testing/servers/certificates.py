"""A throwaway certificate authority and a certificate for loopback."""

from dataclasses import dataclass
from pathlib import Path

from guard.testing.servers.ports import HOST
from guard.testing.servers.process import Process
from guard.testing.servers.programs import OPENSSL

# A file rather than flags, for macOS's LibreSSL. Python 3.13 insists on the key identifiers.
_CONFIG = f"""\
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
subjectAltName = IP:{HOST}, DNS:localhost
extendedKeyUsage = serverAuth, clientAuth
authorityKeyIdentifier = keyid
"""
_STEPS = (
    "req -x509 -newkey rsa:2048 -nodes -sha256 -days 30 -subj /CN=kafka-guard-test-ca"
    " -config openssl.cnf -extensions authority -keyout ca.key -out ca.pem",
    "req -newkey rsa:2048 -nodes -subj /CN=localhost"
    " -config openssl.cnf -keyout server.key -out server.csr",
    "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -sha256 -days 30"
    " -extfile openssl.cnf -extensions server -out server.pem",
)


@dataclass(frozen=True)
class Certificates:
    """Paths of PEM files."""

    authority: Path
    certificate: Path
    key: Path


def issue_certificates(folder: Path) -> Certificates:
    openssl = OPENSSL.find()
    (folder / "openssl.cnf").write_text(_CONFIG)
    for step in _STEPS:
        Process("openssl", [openssl, *step.split()], folder / "openssl.log").run(timeout=60)
    return Certificates(folder / "ca.pem", folder / "server.pem", folder / "server.key")
