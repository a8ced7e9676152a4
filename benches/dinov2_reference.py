"""Compares the DINOv2 graph that Lookalike writes with the publisher's implementation.

Needs torch, transformers, onnx, onnxruntime and pillow.

    lookalike model export dinov2-small --out model.onnx
    python benches/dinov2_reference.py model.onnx PHOTOS [--lookalike BINARY]
    python benches/dinov2_reference.py --pinned
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import json
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch  # type: ignore[import-not-found]
from numpy.typing import NDArray
from PIL import Image, ImageOps
from transformers import Dinov2Model  # type: ignore[import-not-found]

Floats = NDArray[np.float32]


def reference_tokens(reference: Any, pixels: Floats) -> Floats:
    with torch.no_grad():
        return np.asarray(reference(torch.from_numpy(pixels)).last_hidden_state[0])


def prepare(path: Path, preprocess: dict[str, Any]) -> Floats:
    size = preprocess["resize"]["width"], preprocess["resize"]["height"]
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    levels = np.asarray(picture.resize(size, Image.Resampling.BICUBIC)) / 255
    normalised = (levels - preprocess["mean"]) / preprocess["deviation"]
    return np.asarray(normalised.transpose(2, 0, 1)[None], dtype=np.float32)


def print_pinned(reference: Any) -> None:
    """The values that tests/it/models.rs holds, for the input that it generates."""
    for height, width in [(224, 224), (56, 84)]:
        index = np.arange(3 * height * width).reshape(1, 3, height, width)
        tokens = reference_tokens(reference, (index % 251 / 64 - 2).astype(np.float32))
        print(f"{height}x{width} class", [f"{value:.4f}" for value in tokens[0, ::64]])
        print(f"{height}x{width} patch 8", [f"{value:.4f}" for value in tokens[9, ::64]])


def compare(reference: Any, model_path: Path, photos: list[Path], binary: str | None) -> None:
    model = onnx.load(model_path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    preprocess = json.loads(metadata["lookalike.card"])["preprocess"]
    projection = onnx.numpy_helper.to_array(model.graph.initializer[-1])
    model.graph.output.add().name = metadata["lookalike.embedding"]
    session = onnxruntime.InferenceSession(model.SerializeToString())

    cosines, codes = [], {}
    for photo in photos:
        pixels = prepare(photo, preprocess)
        theirs = reference_tokens(reference, pixels)[0]
        ours = session.run(None, {"pixels": pixels})[1][0].astype(np.float64)
        cosines.append(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs.astype(float)))
        codes[photo.resolve()] = int.from_bytes(np.packbits(theirs @ projection > 0).tobytes())
    print(f"{len(photos)} photos: cosine mean {np.mean(cosines):.9f}, least {min(cosines):.9f}")

    if binary:
        command = [binary, "encode", "--json", "--model", str(model_path), *map(str, photos)]
        lines = map(json.loads, subprocess.check_output(command).splitlines())
        bits = [(int(x["code"], 16) ^ codes[Path(x["path"]).resolve()]).bit_count() for x in lines]
        print(f"from file to code: differing bits mean {np.mean(bits):.2f}, most {max(bits)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--lookalike", help="also compare the codes that this binary gives")
    parser.add_argument("--pinned", action="store_true", help="print the tests' reference values")
    arguments = parser.parse_args()
    if not arguments.pinned and not arguments.photos:
        parser.error("name a model and a folder of photos")
    reference = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    if arguments.pinned:
        print_pinned(reference)
    else:
        photos = random.Random(0).sample(sorted(arguments.photos.rglob("*.jpg")), arguments.count)
        compare(reference, arguments.model, photos, arguments.lookalike)


if __name__ == "__main__":
    main()
