"""Writes the seeded subsets that docs/quality.md is measured on, as tables of path,labels."""

import cmath
import csv
import math
import random
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Classes = dict[str, list[Path]]

PATCHES_A_SCENE = 250


def shuffled(folder: Path, seed: int = 0) -> Classes:
    """The pictures of each class, in an order that the seed decides."""
    classes = {sub.name: sorted(sub.iterdir()) for sub in sorted(folder.iterdir())}
    return reshuffled(classes, seed)


def reshuffled(classes: Classes, seed: int) -> Classes:
    rng = random.Random(seed)
    return {name: rng.sample(paths, len(paths)) for name, paths in classes.items()}


def part(classes: Classes, start: int, stop: int) -> Classes:
    """The same places of every class, so that the part is balanced."""
    return {name: paths[start:stop] for name, paths in classes.items()}


def write_table(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def write(path: Path, classes: Classes) -> None:
    rows = ((picture, name) for name, paths in classes.items() for picture in paths)
    write_table(path, ["path", "labels"], rows)


def cifar10(data: Path, out: Path) -> None:
    """The short protocol. Settings were chosen on the tuning sets, which hold no test picture."""
    train = shuffled(data / "cifar10/train")
    learn = part(train, 0, 500)
    write(out / "cifar-train.csv", learn)
    write(out / "cifar-database.csv", part(train, 500, 1500))
    write(out / "cifar-queries.csv", part(shuffled(data / "cifar10/test"), 0, 100))
    write(out / "cifar-tuning-queries.csv", part(train, 500, 600))
    write(out / "cifar-tuning-database.csv", part(train, 600, 900))
    for labels in (100, 500):
        for seed in range(3):
            write(
                out / f"cifar-{labels}-{seed}.csv", part(reshuffled(learn, seed), 0, labels // 10)
            )


def flowers17(data: Path, out: Path) -> None:
    """A user's own small set: 20 photos a class, of which 3 have a label."""
    train = shuffled(data / "flowers17/train")
    write(out / "own-labelled.csv", part(train, 0, 3))
    write(out / "own-all.csv", part(train, 0, 20))
    write(out / "own-database.csv", part(train, 20, 60))


def patches(data: Path, out: Path) -> None:
    """Patches of 64 pixels: some to train on, and pairs from other scenes to match."""
    rng = random.Random(0)
    for folder in ("patches-train", "patches-test"):
        (out / folder).mkdir(exist_ok=True)
    for scene in ("bark", "bikes", "graf", "leuven"):
        for index, (first, _) in enumerate(correspondences(data / "oxford-affine" / scene, rng)):
            first.save(out / f"patches-train/{scene}-{index}.png")
    pairs = []
    for scene in ("boat", "trees", "ubc", "wall"):
        for index, views in enumerate(correspondences(data / "oxford-affine" / scene, rng)):
            stem = f"patches-test/{scene}"
            for side, patch in zip("ab", views, strict=True):
                patch.save(out / f"{stem}-{index}{side}.png")
            other = (index + rng.randrange(1, PATCHES_A_SCENE)) % PATCHES_A_SCENE
            pairs.append((f"{stem}-{index}a.png", f"{stem}-{index}b.png", 1))
            pairs.append((f"{stem}-{index}a.png", f"{stem}-{other}b.png", 0))
    write_table(out / "patch-pairs.csv", ["first", "second", "similar"], pairs)


def correspondences(scene: Path, rng: random.Random) -> list[tuple[Image.Image, Image.Image]]:
    """Textured patches of the first view, each with the same place in one of the other five.

    The second follows the homography's position, scale and angle, and is then off by as much as a
    keypoint detector might be: up to 3 pixels, 10% and 10 degrees.
    """
    views = [Image.open(scene / f"img{n}.jpg").convert("L") for n in range(1, 7)]
    found: list[tuple[Image.Image, Image.Image]] = []
    while len(found) < PATCHES_A_SCENE:
        other = rng.randrange(1, 6)
        homography = np.loadtxt(scene / f"H1to{other + 1}p")
        point = complex(rng.uniform(0, views[0].width), rng.uniform(0, views[0].height))
        centre, right, down = (project(homography, point + step) for step in (0, 1, 1j))
        turn = ((right - centre) + (down - centre) / 1j) / 2
        turn *= cmath.rect(rng.uniform(0.9, 1.1), math.radians(rng.uniform(-10, 10)))
        centre += turn * complex(rng.uniform(-3, 3), rng.uniform(-3, 3))
        first, second = cut(views[0], point, 1), cut(views[other], centre, turn)
        if first and second and np.asarray(first).std() > 20:
            found.append((first, second))
    return found


def project(homography: NDArray[np.float64], point: complex) -> complex:
    x, y, w = homography @ [point.real, point.imag, 1]
    return complex(x / w, y / w)


def cut(view: Image.Image, centre: complex, turn: complex) -> Image.Image | None:
    """The patch whose step to the right is `turn` in the view, unless it crosses an edge."""
    corners = [centre + turn * complex(x, y) for x in (-32, 32) for y in (-32, 32)]
    if not all(0 <= c.real < view.width and 0 <= c.imag < view.height for c in corners):
        return None
    affine = (turn.real, -turn.imag, corners[0].real, turn.imag, turn.real, corners[0].imag)
    return view.transform((64, 64), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)


def write_all(data: Path, out: Path) -> None:
    for write_sets in (cifar10, flowers17, patches):
        write_sets(data, out)
