"""A proxy in front of a server, with which a test decides when a certain request arrives there."""

import contextlib
import socket
import threading

from protocol import HEADER
from servers import PATIENCE_S


class Hold:
    """Stops the first request that matches, or its reply, until it is released."""

    def __init__(self, matches, is_of_reply):
        self.matches, self.is_of_reply = matches, is_of_reply
        self._has_matched = False
        self.is_holding = False
        self._released, self._answered = threading.Event(), threading.Event()

    def take(self, op, body):
        if self._has_matched or self._released.is_set():
            return False
        self._has_matched = self.matches(op, body)
        return self._has_matched

    def note_frame(self, is_reply):
        if is_reply:
            self._answered.set()
        if is_reply == self.is_of_reply:
            self.is_holding = True
            self._released.wait()

    def release(self):
        self._released.set()

    def release_and_await_reply(self):
        self.release()
        assert self._answered.wait(PATIENCE_S), "the server has not answered"


class Gate:
    def __init__(self, server):
        self.server, self._holds, self._threads, self._sockets = server, [], [], []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._start(self._accept)

    def reachable_address(self):
        return self.address

    def hold(self, op, is_wanted=lambda body: True, *, reply=False):
        hold = Hold(lambda found, body: found == op and is_wanted(body), reply)
        self._holds.append(hold)
        return hold

    def _start(self, function, *arguments):
        def run():
            with contextlib.suppress(OSError):
                function(*arguments)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            host, _, port = self.server.reachable_address().partition("://")[2].partition(":")
            try:
                server = socket.create_connection((host, int(port)))
            except OSError:
                client.close()
                continue
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += [client, server]
            unanswered = {}
            self._start(self._forward, client, server, self._on_request, unanswered)
            self._start(self._forward, server, client, self._on_reply, unanswered)

    @staticmethod
    def _forward(source, sink, on_frame, unanswered):
        try:
            with source.makefile("rb") as frames:
                while len(header := frames.read(HEADER.size)) == HEADER.size:
                    body_bytes, op, _, request_id, payload_bytes = HEADER.unpack(header)
                    rest = frames.read(body_bytes + payload_bytes)
                    on_frame(op, request_id, rest[:body_bytes], unanswered)
                    sink.sendall(header + rest)
        finally:
            sink.shutdown(socket.SHUT_RDWR)

    def _on_request(self, op, request_id, body, unanswered):
        with self._lock:
            hold = next((one for one in self._holds if one.take(op, body)), None)
        if hold:
            unanswered[request_id] = hold
            hold.note_frame(is_reply=False)

    @staticmethod
    def _on_reply(op, request_id, body, unanswered):
        if hold := unanswered.pop(request_id, None):
            hold.note_frame(is_reply=True)

    def close(self):
        for hold in self._holds:
            hold.release()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        for end in self._sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for end in self._listener, *self._sockets:
            end.close()
