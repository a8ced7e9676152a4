"""Loopback addresses that no other program can take, even while their server is down."""

import socket


class Port:
    def __init__(self):
        # Bound but not listening: it refuses connections, and a server can still bind it.
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.number = self.holder.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"

    def close(self):
        self.holder.close()
