"""Loopback ports that stay ours while a server starts, dies and restarts."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from guard.testing.servers.errors import ServerError

HOST = "127.0.0.1"

# Below the ephemeral ranges of Linux and macOS, so no outgoing connection can take one.
_PORTS = range(20_000, 30_000)


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a free TCP port that no other caller, in any process, gets until the block ends."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        # The UDP port of the same number is the lock: it leaves TCP free and dies with us.
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind((HOST, port))
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                continue
            yield port
            return
    raise ServerError(f"Found no free port on {HOST} from {_PORTS[0]} to {_PORTS[-1]}")
