"""Compares the `pdq` model with Meta's reference implementation, from file to hash.

Needs pdqhash, which wraps the reference's C++, and pillow. Files are read as Meta's
python-threatexchange reads them: by Pillow, at full size, as they are stored.

    python benches/pdq_reference.py FOLDER... [--lookalike BINARY] [--hasher pdq-photo-hasher]
    python benches/pdq_reference.py FOLDER --mosaics 20 --size 4032x3024
    python benches/pdq_reference.py --pinned > tests/fixtures/pdq.jsonl
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pdqhash
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
Hashes = dict[str, Any]

PINNED = [
    ("waves", 4, 100),
    ("waves", 5, 5),
    ("waves", 64, 64),
    ("waves", 37, 129),
    ("waves", 301, 203),
    ("waves", 642, 897),
    ("faint", 200, 150),
    ("disc", 256, 256),
    ("plain", 300, 200),
]


def reference(pixels: Pixels) -> Hashes:
    """What `lookalike encode --json` should print for these pixels."""
    code, quality = pdqhash.compute(pixels)
    codes = [code, *pdqhash.compute_dihedral(pixels)[0][1:]]
    first, *others = (np.packbits(bits).tobytes().hex() for bits in codes)
    return {"code": first, "quality": quality, "orientations": others}


def draw(subject: str, width: int, height: int) -> Pixels:
    """The pictures that tests/it/models/pdq.rs draws."""
    y, x = np.mgrid[:height, :width]
    u, v = 256 * x // width, 256 * y // height
    waves = np.dstack([u * u // 61 + 3 * v, u * v // 37 + x % 7, v * v // 43 + 2 * u + y % 5]) % 256
    inside = (2 * x + 1 - width) ** 2 + (2 * y + 1 - height) ** 2 < width * width // 2
    subjects = {
        "waves": waves,
        "faint": 100 + waves // 12,
        "disc": np.where(inside[..., None], [188, 0, 45], 255),
        "plain": np.full_like(waves, [30, 144, 255]),
    }
    return np.asarray(subjects[subject], dtype=np.uint8)


def write_mosaics(photos: list[Path], count: int, size: str, folder: Path) -> None:
    """Large JPEG files, tiled with photos at their own scale so that every pixel has detail."""
    width, height = map(int, size.split("x"))
    chosen = random.Random(0)
    for number in range(count):
        mosaic, top = Image.new("RGB", (width, height)), 0
        while top < height:
            left, row_height = 0, height
            while left < width:
                tile = Image.open(chosen.choice(photos))
                mosaic.paste(tile, (left, top))
                left, row_height = left + tile.width, min(row_height, tile.height)
            top += row_height
        mosaic.save(folder / f"{number}.jpg", quality=90)


def distance(code: str, other: str) -> int:
    return (int(code, 16) ^ int(other, 16)).bit_count()


def summary(differences: list[int]) -> str:
    equal = differences.count(0) / len(differences)
    return f"equal {equal:.1%}, mean {np.mean(differences):.2f}, most {max(differences)}"


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(folder: Path, binary: str, hasher: str | None) -> None:
    before = children_seconds()
    printed = subprocess.check_output([binary, "encode", "--json", "--model", "pdq", folder])
    our_seconds = children_seconds() - before
    ours = {line["path"]: line for line in map(json.loads, printed.splitlines()) if "code" in line}

    theirs, their_seconds = {}, 0.0
    for path in ours:
        before = time.process_time()
        try:
            pixels = np.asarray(Image.open(path).convert("RGB"))
        except (OSError, ValueError, SyntaxError):
            continue
        pdqhash.compute(pixels)
        their_seconds += time.process_time() - before
        theirs[path] = reference(pixels)

    pairs = [(ours[path], hashes) for path, hashes in theirs.items()]
    turned = [
        distance(*codes)
        for a, b in pairs
        for codes in zip(a["orientations"], b["orientations"], strict=True)
    ]
    print(f"{folder}: {len(pairs)} pictures, and {len(ours) - len(pairs)} that Pillow cannot read")
    print("  bits         ", summary([distance(a["code"], b["code"]) for a, b in pairs]))
    print("  orientations ", summary(turned))
    print("  quality      ", summary([abs(a["quality"] - b["quality"]) for a, b in pairs]))
    our_ms, their_ms = 1e3 * our_seconds / len(ours), 1e3 * their_seconds / len(theirs)
    print(f"  CPU a picture: ours {our_ms:.2f} ms, Pillow and pdqhash {their_ms:.2f} ms")
    for a, b in pairs:
        if (bits := distance(a["code"], b["code"])) > 10:
            print(f"  {bits} bits, quality {b['quality']}: {a['path']}")

    if hasher:
        lines = subprocess.check_output([hasher, *theirs], text=True).splitlines()
        listed = {line.rsplit(",", 1)[1]: line[:64] for line in lines}
        for name, hashes in [("ours", ours), ("pdqhash", theirs)]:
            bits_off = [distance(hashes[path]["code"], code) for path, code in listed.items()]
            print(f"  {name} against pdq-photo-hasher:", summary(bits_off))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--lookalike", default="target/release/lookalike")
    parser.add_argument("--hasher", help="also compare with this build of pdq-photo-hasher")
    parser.add_argument("--mosaics", type=int, help="compare this many mosaics of the JPEG files")
    parser.add_argument("--size", default="4032x3024", help="of a mosaic")
    parser.add_argument("--pinned", action="store_true", help="print the tests' reference values")
    arguments = parser.parse_args()
    if arguments.pinned:
        for subject, width, height in PINNED:
            hashes = reference(draw(subject, width, height))
            print(json.dumps({"subject": subject, "width": width, "height": height, **hashes}))
    elif not arguments.folders:
        parser.error("name a folder of pictures")
    elif arguments.mosaics:
        photos = sorted(path for folder in arguments.folders for path in folder.rglob("*.jpg"))
        with tempfile.TemporaryDirectory() as scratch:
            write_mosaics(photos, arguments.mosaics, arguments.size, Path(scratch))
            compare(Path(scratch), arguments.lookalike, arguments.hasher)
    else:
        for folder in arguments.folders:
            compare(folder, arguments.lookalike, arguments.hasher)


if __name__ == "__main__":
    main()
