"""An HTTP server on loopback, whose answers a test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (answer := self.server.answer(self.path, json.loads(sent or "null"))) is None:
            return
        status, body, *headers = answer
        with suppress(ConnectionError):  # The client may have given up.
            self.send_response(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    do_GET = do_PUT = do_POST = do_CONNECT = respond

    def log_message(self, *_): ...


@contextmanager
def http_server():
    """Set its `answer(path, body)` to return a status, a body and headers, or None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
