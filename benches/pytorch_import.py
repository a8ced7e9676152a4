"""Exports a ResNet-18 from PyTorch in five ways, imports each, and compares codes with PyTorch's.

Needs torch, torchvision, onnx, onnxscript, safetensors and huggingface_hub.

    python benches/pytorch_import.py target/release/lookalike PHOTOS
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found]
import torchvision  # type: ignore[import-not-found]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from PIL import Image
from safetensors.torch import load_file  # type: ignore[import-not-found]

PHOTOS = 20


def export_all(network: Any, folder: Path) -> list[Path]:
    planar = torch.zeros(3, 3, 224, 224)
    channels_last = torch.nn.Sequential(torchvision.ops.Permute([0, 3, 1, 2]), network).eval()
    any_size = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}
    exports: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "external-weights": (
            network,
            planar,
            {"dynamic_shapes": ({0: "batch"},), "optimize": False},
        ),
        "batch-of-1-opset-11": (network, planar[:1], {"dynamo": False, "opset_version": 11}),
        "batch-of-3": (network, planar, {"dynamo": False}),
        "any-size": (network, planar, {"dynamo": False, **any_size}),
        "channels-last": (channels_last, planar.permute(0, 2, 3, 1), {"dynamo": False}),
    }
    for name, (module, example, options) in exports.items():
        torch.onnx.export(module, (example,), folder / f"{name}.onnx", verbose=False, **options)
    return [folder / f"{name}.onnx" for name in exports]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lookalike", help="the binary")
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    arguments = parser.parse_args()
    photos = random.Random(0).sample(sorted(arguments.photos.resolve().rglob("*.jpg")), PHOTOS)

    network = torchvision.models.resnet18().eval()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    network.load_state_dict(load_file(weights))
    network.fc = torch.nn.Identity()
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms(
        interpolation=torchvision.transforms.InterpolationMode.BICUBIC
    )
    with torch.no_grad():
        pixels = torch.stack([prepare(Image.open(photo).convert("RGB")) for photo in photos])
        embeddings = network(pixels).numpy()

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.onnx"
        for export in export_all(network, Path(folder)):
            options = ["--resize", "crop:256:224", "--bits", "256", "--out", str(model)]
            subprocess.check_output([arguments.lookalike, "model", "import", export, *options])
            onnx.checker.check_model(model)
            projection = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[-1])
            command = [arguments.lookalike, "encode", "--json", "--model", model, *photos]
            lines = map(json.loads, subprocess.check_output(command).splitlines())
            codes = {Path(line["path"]): int(line["code"], 16) for line in lines}
            bits = [
                (codes[photo] ^ int.from_bytes(np.packbits(outputs > 0).tobytes())).bit_count()
                for photo, outputs in zip(photos, embeddings @ projection, strict=True)
            ]
            print(f"{export.stem}: differing bits mean {np.mean(bits):.2f}, most {max(bits)}")


if __name__ == "__main__":
    main()
