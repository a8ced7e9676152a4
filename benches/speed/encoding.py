"""Pictures to codes, against the usual Pillow and ONNX Runtime script on the same model file."""

import io
import itertools
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peers
from ours import BINARY, Codes, Server, messages
from PIL import Image
from searching import against_faiss, random_codes
from timing import Contender, Row, fastest, race

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
GROUP = 16


def script(name: str, model: Path, groups: list[list[bytes]], tuned: bool) -> Contender:
    """Tuned, it decodes in draft mode, and may work on several pictures at once."""

    def variant(workers: int, batch: int) -> Contender:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = peers.THREADS // workers
        session, pool = onnxruntime.InferenceSession(model, options), ThreadPoolExecutor(workers)

        def pixels(file: bytes) -> Any:
            picture = Image.open(io.BytesIO(file))
            if tuned:
                picture.draft("RGB", (224, 224))
            resized = picture.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
            return ((np.asarray(resized, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)

        def encode(files: list[bytes]) -> Any:
            inputs = {session.get_inputs()[0].name: np.stack([pixels(file) for file in files])}
            return np.packbits(session.run(None, inputs)[0] > 0, axis=1)

        def run(n: int) -> Any:
            return np.concatenate(
                list(
                    pool.map(encode, [groups[n][at : at + batch] for at in range(0, GROUP, batch)])
                )
            )

        return Contender(name, run)

    return fastest(
        [variant(peers.THREADS, 1), variant(1, 1)] if tuned else [variant(1, 1), variant(1, 8)]
    )


def encoded(server: Server, collection: str, files: list[bytes]) -> Codes:
    results = server.api.Encode(messages.EncodeRequest(collection=collection, images=files)).results
    return np.stack([np.frombuffer(result.code, np.uint8) for result in results])


def as_photo(path: Path, size: tuple[int, int]) -> bytes:
    """A picture at a camera's size, with a sensor's noise, so that the file is as large as a real one."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-7, 8, (*pixels.shape[:2], 1), dtype=np.int16)
    out = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(out, "JPEG", quality=90)
    return out.getvalue()


def encode(folder: Path, photos: list[Path]) -> Iterator[Row]:
    model = folder / "model.onnx"
    subprocess.run(
        [BINARY, "model", "export", "dinov2-small", "--out", model], check=True, capture_output=True
    )
    with Server(folder / "data", "dinov2-small", "dinov2-small-fast") as server:
        server.collections.CreateCollection(
            messages.CreateCollectionRequest(name="fast", model="dinov2-small-fast")
        )
        for label, size, distinct in [
            ("500 x 375", (500, 375), 80),
            ("12 megapixels", (4000, 3000), 4),
        ]:
            files = itertools.cycle([as_photo(path, size) for path in photos[:distinct]])
            groups = [list(itertools.islice(files, GROUP)) for _ in range(5)]
            ours = Contender("Lookalike", lambda n: encoded(server, "", groups[n]))
            fast = Contender("Lookalike, fast model", lambda n: encoded(server, "fast", groups[n]))
            usual, tuned = (
                script("Script", model, groups, False),
                script("Script, tuned", model, groups, True),
            )
            differing = np.unpackbits(ours.run(0) ^ usual.run(0), axis=1).sum(axis=1)
            assert differing.max() <= 16, f"the script's codes differ by {differing} bits"
            fast.run(0)
            yield race(
                f"Encode {GROUP} JPEGs of {label}",
                [ours, usual, tuned, fast],
                len(groups),
                agree=False,
            )


def real(server: Server, codes: Codes) -> Iterator[Row]:
    """Codes of real pictures, some held out as queries, and as many random ones."""
    codes = np.random.default_rng(0).permutation(codes)
    for kind, pool in [("real", codes), ("random", random_codes(len(codes), 256))]:
        yield against_faiss(
            server, f"Lone query, {len(pool) - 200:,} {kind} codes", 256, pool[200:], pool[:200], 7
        )
