"""A faulty network between the store and a test's own server."""

import socket
import socketserver
import threading
from contextlib import suppress

import hiredis


class Proxy(socketserver.ThreadingTCPServer):
    """Passes on one command at a time, through `intercept(command, forward)`.

    That returns the bytes of the reply, or None to break the connection.
    """

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", server.port)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        self.clients = []
        self.intercept = lambda command, forward: forward()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        for client in self.clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.clients.append(self.request)
        commands = hiredis.Reader()
        with suppress(OSError), socket.create_connection(self.server.upstream) as self.redis:
            while data := self.request.recv(65536):
                commands.feed(data)
                while command := commands.gets():
                    reply = self.server.intercept(command, lambda: self._ask(command))
                    if reply is None:
                        return
                    self.request.sendall(reply)

    def _ask(self, command):
        self.redis.sendall(hiredis.pack_command(tuple(command)))
        replies, received = hiredis.Reader(), b""
        while replies.gets() is False:
            if not (data := self.redis.recv(65536)):
                raise ConnectionError
            received += data
            replies.feed(data)
        return received
