"""Stands before one broker, to give it the habits of a managed or a slow one."""

import asyncio
import struct
from contextlib import suppress

PRODUCE, FETCH, METADATA, COMMIT, FIND_COORDINATOR, JOIN = 0, 1, 3, 8, 10, 11
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
CREATE_TOPICS, DESCRIBE_CONFIGS, ALTER_CONFIGS = 19, 32, 33


class Proxy:
    """`on_request(api, body)` returns the body to pass on, or None to close the connection."""

    def __init__(self, broker, on_request=lambda api, body: body):
        self._host, _, port = broker.rpartition(":")
        self._port, self._on_request = int(port), on_request
        self._tasks = set()
        self.delay = lambda api: 0
        """For how long each answer is held."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self._host, 0)
        self._own_port = self._server.sockets[0].getsockname()[1]
        self.bootstrap = f"{self._host}:{self._own_port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.disconnect()
        await asyncio.gather(*self._tasks)

    def disconnect(self):
        for task in self._tasks:
            task.cancel()

    async def _serve(self, reader, writer):
        self._tasks.add(task := asyncio.current_task())
        writers = [writer]
        with suppress(OSError, EOFError, asyncio.CancelledError):
            answers, broker = await asyncio.open_connection(self._host, self._port)
            writers.append(broker)
            while True:
                request = await _frame(reader)
                api, version, _, length = struct.unpack_from(">hhih", request)
                head, body = request[: 10 + length], self._on_request(api, request[10 + length :])
                if body is None:
                    break
                if api in (SASL_HANDSHAKE, SASL_AUTHENTICATE):
                    answer = head[4:8] + _welcome(api, version)
                else:
                    _send(broker, head + body)
                    answer = await _frame(answers)
                if api in (METADATA, FIND_COORDINATOR):
                    answer = answer.replace(
                        self._address(self._port), self._address(self._own_port)
                    )
                await asyncio.sleep(self.delay(api))
                _send(writer, answer)
        for each in writers:
            each.close()
        self._tasks.discard(task)

    def _address(self, port):
        return self._host.encode() + struct.pack(">i", port)


async def _frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _send(writer, frame):
    writer.write(len(frame).to_bytes(4) + frame)


def _welcome(api, version):
    """It takes any OAuth token."""
    if api == SASL_HANDSHAKE:
        return struct.pack(">hih", 0, 1, 11) + b"OAUTHBEARER"
    return struct.pack(">hhi", 0, -1, 0) + bytes(8 * version)
