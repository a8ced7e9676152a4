"""Runs the programs that the tests need, and waits for them."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Environment = Mapping[str, str] | None

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 180


class Failed(Exception):
    """A command's standard error."""


def run(*command: str | Path, stdin: str = "", env: Environment = None) -> str:
    done = subprocess.run(
        command, input=stdin, env=env, text=True, capture_output=True, timeout=PATIENCE_SECONDS
    )
    if done.returncode != 0:
        raise Failed(done.stderr)
    return done.stdout


@contextmanager
def background(command: Sequence[str], env: Environment = None) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(attempt: Callable[[], T], process: subprocess.Popen | None = None) -> T:
    """The first true result. It gives up at once if the process that should bring it has ended."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    failure: Exception | None = None
    while time.monotonic() < deadline:
        assert process is None or process.poll() is None, f"{process.args!r} has ended"
        try:
            if result := attempt():
                return result
        except (Failed, OSError) as error:
            failure = error
        time.sleep(0.2)
    raise TimeoutError from failure


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [bound.getsockname()[1] for bound in sockets]
