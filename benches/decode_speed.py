"""CPU time from a file's bytes to 224x224 RGB, beside Pillow's: decode_speed.py EXAMPLE FILE...

EXAMPLE is the program that `cargo build --example decode` makes.
"""

import io
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

SIZE = (224, 224)
TIMES = 10
ROUNDS = 5


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def lookalike(example: str, path: Path) -> float:
    """Includes starting the process, reading the file and writing the result."""
    start = children_seconds()
    subprocess.run([example, path, os.devnull, str(TIMES)], check=True)
    return children_seconds() - start


def pillow(path: Path, draft: bool) -> float:
    file = path.read_bytes()
    start = time.process_time()
    for _ in range(TIMES):
        picture = Image.open(io.BytesIO(file))
        if draft:
            picture.draft("RGB", SIZE)
        ImageOps.exif_transpose(picture, in_place=True)
        picture.resize(SIZE, Image.Resampling.BICUBIC)
    return time.process_time() - start


def main() -> None:
    print("ms of CPU a picture: Lookalike, Pillow in draft mode, Pillow")
    for path in map(Path, sys.argv[2:]):
        rounds = [
            (lookalike(sys.argv[1], path), pillow(path, True), pillow(path, False))
            for _ in range(ROUNDS)
        ]
        medians = (median(column) * 1000 / TIMES for column in zip(*rounds, strict=True))
        print(path.name, *(f"{ms:.1f}" for ms in medians))


if __name__ == "__main__":
    main()
