"""A small client written from the wire format, for what libcairn would never send."""

import enum
import json
import socket
import struct
from dataclasses import dataclass

from servers import PATIENCE_S

HEADER = struct.Struct("<IHHQQ")  # body bytes, operation, status, id, payload bytes
MAGIC = b"CAIRNKV\n"
VERSION = 1

Op = enum.IntEnum(
    "Op",
    "HELLO PING GOODBYE ATTACH OPEN LOOKUP RELEASE_HOLD EXISTS RELEASE STAT DELETE PURGE FLUSH "
    "GET PUT FINISH ABORT STATUS LAYOUTS LIST MOVE AWAIT_HIT AWAIT_OBJECTS CANCEL PROVE",
)
DataPath = enum.IntEnum("DataPath", "STREAM MAPPED RDMA")


class Code(enum.IntEnum):
    OK = 0
    MISS = 1
    WRONG_SIZE = 2
    TOO_LARGE = 6
    VOIDED = 7
    DISK_ERROR = 9
    UNKNOWN_LAYOUT = 11
    BAD_LAYOUT = 12
    INVALID = 14
    LIMIT = 15
    UNSUPPORTED = 16
    TIMEOUT = 17
    CANCELLED = 18
    UNAVAILABLE = 19
    PROTOCOL_ERROR = 20
    PENDING = 23
    DENIED = 27


def string(data):
    return struct.pack("<I", len(data)) + data


def frame(op, body=b"", request_id=0, payload=b""):
    return HEADER.pack(len(body), op, 0, request_id, len(payload)) + body + payload


def greeting(version=VERSION):
    return MAGIC + struct.pack("<IQ", version, 0)


def batch(keys, size=None):
    """Bare keys. Gets and puts give the size of each."""
    tail = b"" if size is None else struct.pack("<Q", size)
    entries = [
        struct.pack("<IIB", group, shard, len(digest)) + digest + tail
        for group, shard, digest in keys
    ]
    return struct.pack("<BI", False, len(entries)) + b"".join(entries)


def exists_body(fingerprint, keys):
    return fingerprint + struct.pack("<I", 0) + batch(keys)


def get_body(fingerprint, keys, size):
    return fingerprint + struct.pack("<II", 0, PATIENCE_S * 1000) + batch(keys, size)


def put_body(fingerprint, keys, size):
    return fingerprint + struct.pack("<IIQ", 0, PATIENCE_S * 1000, 0) + batch(keys, size)


def ticket_body(ticket):
    """Of an abort. A finish adds its remote segments."""
    return struct.pack("<Q", ticket)


def finish_body(ticket):
    return ticket_body(ticket) + struct.pack("<I", 0)


@dataclass
class Reply:
    """Its methods consume the body."""

    op: int
    status: int
    request_id: int
    body: bytes
    payload: bytes

    def take(self, count):
        assert len(self.body) >= count, "the reply is cut short"
        taken, self.body = self.body[:count], self.body[count:]
        return taken

    def unpack(self, fields):
        return struct.unpack(f"<{fields}", self.take(struct.calcsize(f"<{fields}")))

    def string(self):
        return self.take(*self.unpack("I"))

    def results(self):
        statuses = list(self.string())
        self.string()  # the reason
        return statuses


class RawClient:
    def __init__(self, address, *, greet=True):
        if address.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(PATIENCE_S)
            self.socket.connect(address.removeprefix("unix:"))
        else:
            host, _, port = address.partition("://")[2].rpartition(":")
            self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        if greet:
            self.ask(Op.HELLO, greeting())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def _read(self, count):
        data = bytearray()
        while len(data) < count:
            piece = self.socket.recv(count - len(data))
            assert piece, "the server closed the connection"
            data += piece
        return bytes(data)

    def receive(self):
        body_bytes, op, status, request_id, payload_bytes = HEADER.unpack(self._read(HEADER.size))
        return Reply(op, status, request_id, self._read(body_bytes), self._read(payload_bytes))

    def ask(self, op, body=b"", payload=b"", *, expect=Code.OK):
        self.send(frame(op, body, payload=payload))
        reply = self.receive()
        assert (reply.op, reply.status) == (op, expect), reply
        return reply

    def await_farewell(self):
        """Returns the status and the message with which the server closes the connection."""
        reply = self.receive()
        assert reply.op == Op.GOODBYE, reply
        try:
            rest = self.socket.recv(1)
        except ConnectionResetError:  # it left some of our bytes unread
            rest = b""
        assert rest == b""
        return reply.status, reply.string().decode()

    def attach_stream(self):
        self.ask(Op.ATTACH, struct.pack("<IQ", DataPath.STREAM, 0))

    def open(self, layout):
        """Returns the fingerprint."""
        return self.ask(Op.OPEN, string(json.dumps(layout).encode()) + struct.pack("<I", 0)).body

    def begin_put(self, fingerprint, keys, size):
        """Returns the ticket of a put that has its room and has sent no bytes yet."""
        reply = self.ask(Op.PUT, put_body(fingerprint, keys, size))
        assert reply.results() == [Code.PENDING] * len(keys)
        return reply.unpack("Q")[0]

    def finish_put(self, ticket, payload):
        return self.ask(Op.FINISH, finish_body(ticket), payload).results()


class SlowWriter(RawClient):
    """A put that has its room in the pool, and stays unfinished for as long as the test likes."""

    def __init__(self, server, cache, key, size):
        super().__init__(server.addresses["unix"])
        self.attach_stream()
        self.ticket = self.begin_put(bytes.fromhex(cache.fingerprint), [key], size)

    def finish(self, payload):
        return self.finish_put(self.ticket, payload)[0]

    def abort(self):
        self.ask(Op.ABORT, ticket_body(self.ticket))
