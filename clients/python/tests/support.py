"""The real server, pictures to give it, and a way to run each test on both clients."""

import asyncio
import inspect
import json
import os
import subprocess
import time
from pathlib import Path

import lookalike
import numpy as np
from PIL import Image, ImageDraw

BINARY = os.environ.get("LOOKALIKE_BINARY", Path(__file__).parents[3] / "target/debug/lookalike")


def command(*arguments):
    done = subprocess.run([BINARY, *arguments, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Server:
    """It keeps its address and its store when it is started again."""

    def __init__(self, folder, *options, model="none"):
        self.address = "127.0.0.1:0"
        self._log = folder / "log"
        self.data = folder / "store"
        self._options = [f"--data={self.data}", f"--model={model}", "--http=off", *options]

    def start(self):
        with self._log.open("w") as log:
            serve = [BINARY, "serve", f"--listen={self.address}", *self._options]
            self.process = subprocess.Popen(serve, stderr=log)
        while not (ready := [line for line in self._lines() if '"ready"' in line]):
            assert self.process.poll() is None, self._log.read_text()
            time.sleep(0.01)
        entry = json.loads(ready[0])
        self.address = entry.get("fields", entry)["address"]
        return self

    def _lines(self):
        return self._log.read_text().split("\n")[:-1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class Awaited:
    """An `AsyncClient` on a real event loop, with the face of a `Client`."""

    def __init__(self, *arguments, **options):
        vars(self).update(
            runner=asyncio.Runner(), client=lookalike.AsyncClient(*arguments, **options)
        )

    def __getattr__(self, name):
        member = getattr(self.client, name)
        if not callable(member):
            return member

        def call(*arguments, **options):
            result = member(*arguments, **options)
            if inspect.isasyncgen(result):
                return iter(self.runner.run(collect(result)))
            return self.runner.run(result)

        return call

    def __setattr__(self, name, value):
        setattr(self.client, name, value)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self.runner.close()


async def collect(values):
    return [value async for value in values]


def drawing(seed):
    blocks = np.random.default_rng(seed).integers(256, size=(4, 6, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize((120, 80), Image.Resampling.BICUBIC)


def shapes(seed):
    """A picture with enough corners to be aligned by."""
    chance, image = np.random.default_rng(seed), drawing(seed).resize((640, 480))
    draw = ImageDraw.Draw(image)
    for _ in range(80):
        corners = chance.integers(-60, 60, size=(3, 2)) + chance.integers((640, 480))
        draw.polygon(corners.ravel().tolist(), fill=tuple(chance.integers(256, size=3).tolist()))
    return image


def random_codes(count, width=8):
    codes = np.random.default_rng(count).integers(256, size=(count, width), dtype=np.uint8)
    return [f"{number:07}" for number in range(count)], codes
