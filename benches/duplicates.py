"""Precision and recall of `lookalike duplicates` on planted copies, beside PDQ and pHash.

    pip install imagehash numpy pdqhash pillow
    python benches/duplicates.py PHOTOS WORK

WORK gets the copies and a store, which a second run uses again.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imagehash
import numpy as np
import pdqhash
from edits import EDITS, Edit, are_twins, jpeg
from numpy.typing import NDArray
from PIL import Image

Pair = tuple[str, str]

# Each edit, and the JPEG quality that its result is saved at.
KINDS: dict[str, tuple[Edit, int]] = {
    "resized": (EDITS["halved"], 90),
    "recompressed": (lambda picture, _: picture, 30),
    **{name: (EDITS[name], 90) for name in ("grey", "captioned", "mirrored", "cropped")},
}


def plant(photos: list[Path], folder: Path, count: int) -> dict[str, dict[str, str]]:
    """For each kind of edit, the copies with their originals."""
    chance = random.Random(0)
    planted: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}
    folder.mkdir(parents=True, exist_ok=True)
    for number, photo in enumerate(chance.sample(photos, count)):
        for kind, (edit, quality) in KINDS.items():
            path = folder / f"{number}-{kind}.jpg"
            copy = jpeg(edit(Image.open(photo).convert("RGB"), chance), quality)
            if not path.exists():
                path.write_bytes(copy)
            planted[kind][str(path)] = str(photo)
    return planted


class Judge:
    def __init__(self, planted: dict[str, dict[str, str]]) -> None:
        self.planted = planted
        self.sources = {copy: photo for kind in planted.values() for copy, photo in kind.items()}

    def is_right(self, pair: Pair) -> bool:
        """Whether both come from one photo, which the set may itself hold twice."""
        a, b = (self.sources.get(path, path) for path in pair)
        return a == b or are_twins(Path(a), Path(b))

    def row(self, name: str, pairs: Iterable[Pair]) -> list[Pair]:
        """Prints the precision over all pairs and the recall of each kind. Returns the wrong pairs."""
        found = {(min(pair), max(pair)) for pair in pairs}
        wrong = sorted(pair for pair in found if not self.is_right(pair))
        recalls = (
            np.mean([(min(pair), max(pair)) in found for pair in copies.items()])
            for copies in self.planted.values()
        )
        figures = (f"{figure:.3f}" for figure in (1 - len(wrong) / len(found), *recalls))
        print("|", " | ".join([name, *figures]), "|")
        return wrong


def within(paths: list[str], bits: NDArray[Any], radius: int) -> Iterable[Pair]:
    signs = 2 * bits.astype(np.float32) - 1
    near = np.triu((bits.shape[1] - signs @ signs.T) / 2 <= radius, 1)
    return ((paths[a], paths[b]) for a, b in np.argwhere(near))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--originals", type=int, default=150, help="photos to make copies of")
    parser.add_argument("--binary", default="target/release/lookalike")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    def lookalike(*arguments: object) -> list[Any]:
        line = [args.binary, *map(str, arguments), "--data", args.work / "store", "--json"]
        return [json.loads(line) for line in subprocess.check_output(line).splitlines()]

    photos, copies = args.photos.resolve(), args.work.resolve() / "copies"
    judge = Judge(plant(sorted(photos.rglob("*.jp*g")), copies, args.originals))
    lookalike("add", photos, copies)

    print("| Method | Precision |", " | ".join(KINDS), "|\n" + "|---" * (len(KINDS) + 2) + "|")
    for radius in (None, 32, 48, 64):
        groups = lookalike("duplicates", *(["--max-distance", radius] if radius else []))
        ids = (group["ids"] for group in groups if group["kind"] == "copy")
        pairs = (pair for group in ids for pair in itertools.combinations(group, 2))
        wrong = judge.row(f"`copy`, {f'radius {radius}' if radius else 'default'}", pairs)
        if not radius:
            (args.work / "wrong.json").write_text(json.dumps(wrong, indent=1))

    items = lookalike("export", "-")
    paths = [item["id"] for item in items]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    ours = [np.unpackbits(np.frombuffer(bytes.fromhex(item["code"]), np.uint8)) for item in items]
    for name, bits, radii in [
        ("Codes alone", ours, (16, 24, 32, 40, 48)),
        ("PDQ", [pdqhash.compute(np.asarray(picture))[0] for picture in pictures], (31, 63, 90)),
        ("pHash", [imagehash.phash(picture).hash.ravel() for picture in pictures], (6, 10, 14)),
    ]:
        for radius in radii:
            judge.row(f"{name}, radius {radius}", within(paths, np.array(bits), radius))


if __name__ == "__main__":
    main()
