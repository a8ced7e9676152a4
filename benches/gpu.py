"""Checks the CUDA path against the CPU, and times it beside tuned PyTorch fp16 pipelines.

    python benches/gpu.py WORK PHOTOS [--lookalike BINARY] [--device cuda:0]

PHOTOS is a folder of JPEG files, and WORK receives about 20 GB. It needs an NVIDIA GPU, torch,
torchvision, transformers, onnx, pillow and the client in clients/python. It fails if a picture's
code depends on its batch, or is far from the CPU's.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import io
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lookalike
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms.v2.functional import InterpolationMode, resize
from transformers import Dinov2Model

Codes = NDArray[np.uint8]
CORES = len(os.sched_getaffinity(0))
SIDE = 224
MOST_BITS_FROM_THE_CPU = 4


def say(name: str, value: str) -> None:
    print(f"{name:<58}{value}", flush=True)


def apart(a: Codes, b: Codes) -> NDArray[np.int64]:
    return np.unpackbits(a ^ b, axis=1).sum(axis=1, dtype=np.int64)


def describe(bits: NDArray[np.int64]) -> str:
    return (
        f"{bits.mean():.2f} bits on average, {bits.max()} at most, {(bits == 0).mean():.0%} equal"
    )


def fill(folder: Path, files: list[bytes], count: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{n:06}.jpg" for n in range(count)]
    for n, path in enumerate(paths):
        if not path.exists():
            path.write_bytes(files[n % len(files)])
    return paths


def enlarged(path: Path) -> bytes:
    """At 12 megapixels, with a sensor's noise, so that the file is as large as a camera's."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000)))
    noise = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), dtype=np.int16)
    out = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(out, "JPEG", quality=90)
    return out.getvalue()


class Ours:
    def __init__(self, binary: str, device: str, work: Path) -> None:
        self.binary, self.device, self.data = binary, device, work / "data"

    def run(self, *words: Any) -> tuple[bytes, float]:
        started = time.perf_counter()
        return subprocess.check_output([self.binary, *words]), time.perf_counter() - started

    def codes(self, folder: Path, device: str) -> Codes:
        lines = self.run("encode", folder, "--json", "--device", device)[0].splitlines()
        found = sorted((line["path"], line["code"]) for line in map(json.loads, lines))
        return np.array([list(bytes.fromhex(code)) for _, code in found], np.uint8)

    def rate(self, command: str, files: list[Path], *options: str) -> tuple[float, float]:
        """Files a second after the start, and the seconds that the command takes for one file."""
        if command == "add":
            options = (f"--data={self.data}", *options)
        seconds = []
        for path in files[0], files[0].parent:
            shutil.rmtree(self.data, ignore_errors=True)
            seconds.append(self.run(command, path, "--device", self.device, *options)[1])
        return (len(files) - 1) / (seconds[1] - seconds[0]), seconds[0]

    @contextmanager
    def serve(self) -> Iterator[str]:
        options = [f"--data={self.data}", "--listen=127.0.0.1:0", "--http=off"]
        command = [self.binary, "serve", "--device", self.device, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
            assert server.stderr
            try:
                log = map(json.loads, server.stderr)
                yield next(line["address"] for line in log if line["message"] == "ready")
            finally:
                server.terminate()
                server.communicate()


def encode(address: str, files: list[bytes], size: int, callers: int) -> Codes:
    def call(first: int) -> list[Any]:
        with lookalike.Client(address) as client:
            starts = range(first * size, len(files), callers * size)
            return [(at, client.encode(files[at : at + size])) for at in starts]

    with ThreadPoolExecutor(callers) as pool:
        parts = sorted(part for parts in pool.map(call, range(callers)) for part in parts)
    codes = b"".join(encoded.code for _, part in parts for encoded in part)
    return np.frombuffer(codes, np.uint8).reshape(len(files), -1)


def with_pillow(path: Path) -> Any:
    picture = Image.open(path)
    picture.draft("RGB", (SIDE, SIDE))
    return squeeze(torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1))


def with_torchvision(path: Path) -> Any:
    return squeeze(decode_jpeg(read_file(path), ImageReadMode.RGB))


def join(files: list[Any]) -> tuple[Any, list[int]]:
    """One tensor passes between processes much faster than many."""
    return torch.cat(files), [len(file) for file in files]


def squeeze(picture: Any) -> Any:
    return resize(picture, [SIDE, SIDE], InterpolationMode.BICUBIC, antialias=True)


class Peer:
    """The publisher's model in fp16, compiled, with fused attention, fed bytes in pinned memory."""

    BATCH = 128

    def __init__(self, exported: Path, weights: str) -> None:
        model = onnx.load(exported)
        card = json.loads(next(p.value for p in model.metadata_props if p.key == "lookalike.card"))
        projection = torch.tensor(onnx.numpy_helper.to_array(model.graph.initializer[-1])).cuda()
        mean, deviation = (
            torch.tensor(card["preprocess"][name]).view(3, 1, 1).cuda() * 255
            for name in ("mean", "deviation")
        )
        network = Dinov2Model.from_pretrained(weights, attn_implementation="sdpa")
        network = network.eval().half().cuda()

        def bits(pixels: Any) -> Any:
            tokens = network(((pixels - mean) / deviation).half()).last_hidden_state
            return tokens[:, 0].float() @ projection > 0

        self.bits = torch.compile(bits)

    def codes(self, batches: Iterable[Any]) -> Codes:
        with torch.inference_mode():
            bits = [self.bits(batch.cuda(non_blocking=True)) for batch in batches]
            return np.packbits(torch.cat(bits).cpu().numpy(), axis=1)

    def pipelines(self, files: list[Path]) -> Iterator[tuple[str, Callable[[], Iterable[Any]]]]:
        def load(read: Callable[[Path], Any], **options: Any) -> Any:
            class Files(torch.utils.data.Dataset):
                def __len__(self) -> int:
                    return len(files)

                def __getitem__(self, n: int) -> Any:
                    return read(files[n])

            options = {"pin_memory": True, "num_workers": CORES, **options}
            options["multiprocessing_context"] = "fork"
            return torch.utils.data.DataLoader(Files(), self.BATCH, **options)

        def on_the_gpu() -> Iterator[Any]:
            for joined, lengths in load(read_file, collate_fn=join, num_workers=4):
                batch = list(joined.split(lengths))
                pictures = decode_jpeg(batch, ImageReadMode.RGB, device="cuda")
                yield torch.stack([squeeze(picture) for picture in pictures])

        yield "Pillow in draft mode", lambda: load(with_pillow)
        yield "torchvision", lambda: load(with_torchvision)
        yield "nvJPEG", on_the_gpu


def time_peer(peer: Peer, files: list[Path], ours: Codes, seconds: float) -> float:
    """The best pipeline's rate. Each is timed once all its workers have delivered a batch."""
    rates = []
    for name, batches in peer.pipelines(files):
        times: list[float] = []
        spawned = time.perf_counter()

        def timed() -> Iterator[Any]:
            for n, batch in enumerate(batches()):
                yield batch
                if (n + 1) % CORES == 0:
                    torch.cuda.synchronize()
                    times.append(time.perf_counter())
                    if len(times) > 1 and times[-1] - spawned > seconds:
                        return

        codes = peer.codes(timed())
        rates.append((len(times) - 1) * CORES * peer.BATCH / (times[-1] - times[0]))
        bits = apart(codes[: len(ours)], ours).mean()
        say(f"  PyTorch, {name}", f"{rates[-1]:,.0f} a second ({bits:.1f} bits from ours)")
    return max(rates)


def check(ours: Ours, paths: list[Path]) -> None:
    on_cpu, files = ours.codes(paths[0].parent, "cpu"), [path.read_bytes() for path in paths]
    with ours.serve() as address:
        alone = encode(address, files, 1, 1)
        say(f"{len(files)} photos, against the CPU", describe(apart(alone, on_cpu)))
        assert apart(alone, on_cpu).max() <= MOST_BITS_FROM_THE_CPU
        for size, callers in (3, 1), (13, 2), (len(files), 1):
            bits = apart(encode(address, files, size, callers), alone)
            say(f"  in batches of {size}, against alone", describe(bits))
            assert not bits.any(), "a code depends on its batch"


def race(ours: Ours, peer: Peer | None, paths: list[Path], distinct: int, seconds: float) -> None:
    rates = {}
    rates["encode"], start = ours.rate("encode", paths)
    rates["add"], _ = ours.rate("add", paths)
    files = [path.read_bytes() for path in paths[:distinct]]
    with ours.serve() as address, lookalike.Client(address) as client:
        codes, times = encode(address, files, 16, 1), []
        size = min(256, max(1, (8 << 20) // len(files[0])))
        started = time.perf_counter()
        encode(address, [files[n % distinct] for n in range(len(paths))], size, 8)
        rates["Encode through Python"] = len(paths) / (time.perf_counter() - started)
        for n in range(100):
            started = time.perf_counter()
            assert client.search(files[n % distinct])[0].distance == 0
            times.append(time.perf_counter() - started)
    best = time_peer(peer, paths, codes, seconds) if peer else None
    for name, rate in rates.items():
        say(
            f"  Lookalike, {name}",
            f"{rate:,.0f} a second" + (f", {rate / best:.2f}x" if best else ""),
        )
    say("  a lone search through Python, median", f"{np.median(times) * 1e3:.1f} ms")
    say("  `lookalike encode` of one file, with its start", f"{start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--lookalike", default="target/release/lookalike")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--weights", default="facebook/dinov2-small", help="or a folder")
    parser.add_argument("--seconds", type=float, default=8, help="for each of PyTorch's pipelines")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    work, photos = arguments.work, sorted(arguments.photos.rglob("*.jpg"))
    ours = Ours(arguments.lookalike, arguments.device, work)
    print(ours.run("doctor", "--device", ours.device)[0].decode(), flush=True)

    small = [path.read_bytes() for path in photos]
    check(ours, fill(work / "photos", small, len(small)))
    peer = None
    if not arguments.no_peer:
        ours.run("model", "export", "dinov2-small", "--out", work / "model.onnx")
        peer = Peer(work / "model.onnx", arguments.weights)
        batches = [torch.randint(256, (peer.BATCH, 3, SIDE, SIDE), dtype=torch.uint8).cuda()] * 50
        peer.codes(batches)
        started = time.perf_counter()
        rate = len(peer.codes(batches)) / (time.perf_counter() - started)
        say(f"PyTorch {torch.__version__}, the network alone", f"{rate:,.0f} a second")
    with ThreadPoolExecutor() as pool:
        large = list(pool.map(enlarged, photos[:16]))
    rounds = CORES * Peer.BATCH
    for name, files, count in ("small", small, 20 * rounds), ("12-megapixel", large, 2 * rounds):
        say(
            f"{count:,} {name} photos",
            f"{np.mean([len(file) for file in files]) / 1e3:,.0f} kB each",
        )
        race(ours, peer, fill(work / name, files, count), len(files), arguments.seconds)


if __name__ == "__main__":
    main()
