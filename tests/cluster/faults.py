"""What goes wrong between a node and the bucket, or between two nodes."""

import os
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler

from s3 import signed


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Trap:
    """Holds one batch on its way to the log, or else the answer on its way back."""

    def __init__(self, lands_first, answered):
        self.lands_first, self.answered = lands_first, answered
        self.sprung, self.released, self.finished = (threading.Event() for _ in range(3))

    def around(self, forward):
        answer = forward() if self.lands_first else None
        self.sprung.set()
        self.released.wait()
        self.answer = answer = answer or forward()
        self.finished.set()
        return answer if self.answered else None


class Proxy(Listener):
    """One node's way to the bucket."""

    def __init__(self, upstream, tls=None):
        self.upstream = upstream
        self.latency = 0.0
        self.ignored_header = None
        self.refusal = None
        self.posts_to_reset = 0
        self.outage = None
        self.mended = threading.Event()
        self.traps = []
        super().__init__(Exchange, tls)

    def cut(self, outage="reset"):
        """`reset` hangs up on each request, and `silence` never answers it."""
        self.mended.clear()
        self.outage = outage

    def mend(self):
        self.outage = None
        self.mended.set()

    def trap(self, lands_first, answered=True):
        self.traps.append(trap := Trap(lands_first, answered))
        return trap

    def close(self):
        self.mend()
        super().close()


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.bucket = HTTPConnection(self.server.upstream)
        with suppress(OSError, HTTPException):
            super().handle()
        self.bucket.close()

    def exchange(self):
        proxy, length = self.server, int(self.headers.get("content-length", 0))
        body, answer = self.rfile.read(length), None
        time.sleep(proxy.latency)
        if proxy.outage == "silence":
            proxy.mended.wait()
        elif proxy.outage or len(body) < length:
            pass
        elif proxy.posts_to_reset > 0 and self.command == "POST":
            proxy.posts_to_reset -= 1
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        elif proxy.refusal and self.command == "PUT":
            answer = proxy.refusal
        elif proxy.traps and "/log/" in self.path and "if-none-match" in self.headers:
            answer = proxy.traps.pop().around(lambda: self.forward(body))
        else:
            answer = self.forward(body)
        self.close_connection = answer is None
        self.wfile.write(answer or b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = exchange

    def forward(self, body):
        headers = self.headers
        if self.server.ignored_header and self.server.ignored_header in headers:
            headers = signed(self.command, headers["host"], self.path)
        self.bucket.request(self.command, self.path, body, dict(headers))
        response = self.bucket.getresponse()
        content, framing = response.read(), ("content-length", "transfer-encoding", "connection")
        # MinIO hangs up, unannounced, after it refuses a PUT.
        if self.command == "PUT" and response.status >= 400:
            self.bucket.close()
        length = response.getheader("content-length", 0) if self.command == "HEAD" else len(content)
        lines = [f"HTTP/1.1 {response.status} {response.reason}", f"content-length: {length}"]
        lines += [f"{k}: {v}" for k, v in response.getheaders() if k.lower() not in framing]
        return "\r\n".join([*lines, "", ""]).encode() + content


class Relay(Listener):
    """Stands for a node in --peers, and can make it slow."""

    def __init__(self, port):
        self.port = port
        self.delay = 0.0
        super().__init__(Relayed)


class Relayed(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as node:
            threading.Thread(target=self.pump, args=(self.request, node), daemon=True).start()
            self.pump(node, self.request, delayed=True)

    def pump(self, source, sink, delayed=False):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                time.sleep(self.server.delay if delayed else 0)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
