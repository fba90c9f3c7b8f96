"""Clients that hold connections and calls open, which no library's client would do so cheaply."""

import contextlib
import resource
import socket
import struct

from support.programs import DEADLINE

GENERATE = "/reprise.v1.Inference/Generate"
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING = 0, 1, 3, 4, 6
_END_STREAM = _ACK = 1
_END_HEADERS = _INITIAL_WINDOW_SIZE = 4
_FRAME_BYTES = 1 << 14


@contextlib.contextmanager
def idle_connections(port, count, sending=b""):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        connections = []
        for _ in range(count):
            connection = socket.create_connection(("127.0.0.1", port), DEADLINE)
            connections.append(stack.enter_context(connection))
            connection.sendall(sending)
        yield connections


def is_closed(connection):
    """Whether the server has closed it, with nothing left to read."""
    connection.setblocking(False)
    try:
        return connection.recv(1, socket.MSG_PEEK) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
    finally:
        connection.settimeout(DEADLINE)


def prefix(size):
    """What comes before a gRPC message of that size."""
    return struct.pack(">BI", 0, size)


class BareHttp2:
    """Opens gRPC calls and sends what it is told, heeding no limit. `ended` has the calls that the
    server had answered in full or reset by the last `sync`."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), DEADLINE)
        self._input = self.socket.makefile("rb")
        self._next_call = 1
        self.ended = set()
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(_SETTINGS, 0, 0, b"")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._input.close()
        self.socket.close()

    def _send(self, kind, flags, call, payload):
        head = len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, call)
        self.socket.sendall(head + payload)

    def open(self, path=GENERATE, sending=b"", hpack=b"", **metadata):
        """`hpack` is more metadata, already encoded."""
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {name.replace("_", "-"): value for name, value in metadata.items()}
        # Literals, each shorter than 127 bytes.
        block = b"".join(
            b"\0%c%b%c%b" % (len(name), name.encode(), len(value), value.encode())
            for name, value in fields.items()
        )
        call, self._next_call = self._next_call, self._next_call + 2
        self._send(_HEADERS, _END_HEADERS, call, block + hpack)
        self.send(call, sending)
        return call

    def send(self, call, data):
        for start in range(0, len(data), _FRAME_BYTES):
            self._send(_DATA, 0, call, data[start : start + _FRAME_BYTES])

    def close_windows(self):
        """The server may then send no message, on any call."""
        self._send(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, 0))

    def sync(self):
        """Reads what the server says at once of all that has been sent. An answer to a ping may
        overtake other frames, so there are two."""
        for _ in range(2):
            self._send(_PING, 0, 0, bytes(8))
            while self._read_frame() != (_PING, _ACK):
                pass
        return self.ended

    def _read_frame(self):
        head = self._input.read(9)
        if len(head) < 9:
            raise ConnectionError("the server closed the connection")
        kind, flags, call = struct.unpack(">BBI", head[3:])
        self._input.read(int.from_bytes(head[:3], "big"))
        if kind == _RST_STREAM or (kind == _HEADERS and flags & _END_STREAM):
            self.ended.add(call)
        return kind, flags
