"""A TCP relay that stands in for a load balancer, or holds a request back."""

import contextlib
import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """Takes each connection to the tcp:// address that `choose()` gives. Before it passes a
    client's bytes on, it calls `on_request` with them."""

    request_queue_size = 128

    def __init__(self, choose, host="127.0.0.1"):
        super().__init__((host, 0), None)
        self.choose, self.on_request = choose, lambda _: None
        self.address = f"tcp://{host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def finish_request(self, request, client_address):
        host, _, port = self.choose().removeprefix("tcp://").rpartition(":")
        with contextlib.suppress(OSError), socket.create_connection((host, int(port))) as upstream:
            for end in request, upstream:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                source = select.select([request, upstream], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is request:
                    self.on_request(data)
                (request if source is upstream else upstream).sendall(data)

    def close(self):
        """Waits for its connections, so the clients must be closed first."""
        self.shutdown()
        self.server_close()
