"""Connections between a trainer and a pserver, both on loopback, that tests can break."""

import select
import socket
import threading
from contextlib import suppress

from tests.cluster.harness import DEADLINE


class Link:
    """Forwards connections from a port of its own to `port`."""

    def __init__(self, lab, port):
        self.target = port
        self.listener = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
        lab.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def new_filter(self):
        """For each connection, a function of (data, is_reply) that says whether it goes on."""
        raise NotImplementedError

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(
                    target=self.serve, args=(client, self.new_filter()), daemon=True
                ).start()

    def serve(self, client, passes):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peers = {client: server, server: client}
            while ready := select.select(peers, [], [], DEADLINE)[0]:
                data = ready[0].recv(1 << 16)
                if not data or not passes(data, ready[0] is server):
                    return
                peers[ready[0]].sendall(data)


class Valve(Link):
    """Can stop in the middle of what a trainer sends, and then drop the connection."""

    def __init__(self, lab, port):
        self.allowance = None
        self.stopped, self.dropping = threading.Event(), threading.Event()
        super().__init__(lab, port)

    def stop_after(self, size):
        self.stopped, self.dropping = threading.Event(), threading.Event()
        self.allowance = size

    def await_stop(self):
        assert self.stopped.wait(DEADLINE), "the trainer sends nothing"

    def drop(self):
        self.dropping.set()

    def new_filter(self):
        return self.passes

    def passes(self, data, is_reply):
        allowance = self.allowance
        if is_reply or allowance is None:
            return True
        if len(data) <= allowance:
            self.allowance = allowance - len(data)
            return True
        self.allowance, dropping = None, self.dropping
        self.stopped.set()
        dropping.wait(DEADLINE)
        return False
