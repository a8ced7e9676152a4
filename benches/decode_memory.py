"""Peak memory while 32 clients send one file: decode_memory.py LOOKALIKE FILE [OPTION...]

Linux only. Options go to `lookalike serve`. The two messages are written by hand, so that the
script needs `grpcio` and no generated code.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

CLIENTS = 32
SERVING = b"\x08\x01"
# The start of a reply's first result, when that is a code of 32 bytes.
CODE = b"\x0a\x20"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def call(address: str, method: str, request: bytes, timeout: float) -> bytes:
    """Each call has a connection of its own, as separate clients would."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        return bytes(channel.unary_unary(method)(request, timeout=timeout, wait_for_ready=True))


def is_healthy(address: str) -> bool:
    return call(address, "/grpc.health.v1.Health/Check", b"", 10) == SERVING


def peak_mib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def measure(address: str, pid: int, file: bytes) -> None:
    while not is_healthy(address):
        time.sleep(0.2)
    idle = peak_mib(pid)
    request = b"\x12" + varint(len(file)) + file
    waits = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        method = "/lookalike.v1.ImageSearch/Encode"
        replies = [pool.submit(call, address, method, request, 600) for _ in range(CLIENTS)]
        while not all(reply.done() for reply in replies):
            start = time.monotonic()
            assert is_healthy(address)
            waits.append(time.monotonic() - start)
            time.sleep(0.1)
    codes = sum(reply.result()[2:4] == CODE for reply in replies)
    print(f"{codes} of {CLIENTS} encoded; peak {peak_mib(pid)} MiB, from {idle} MiB at the start")
    print(f"{len(waits)} health checks answered, the slowest in {max(waits) * 1000:.0f} ms")


def main() -> None:
    program, path, *options = sys.argv[1:]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as data:
        command = [program, "serve", "--data", data, "--listen", address, "--http=off", *options]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "LOOKALIKE_HTTP": "off"}
        with subprocess.Popen(command, env=environment) as server:
            try:
                measure(address, server.pid, Path(path).read_bytes())
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
