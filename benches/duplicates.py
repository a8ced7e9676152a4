"""How many reposts `lookalike match` finds, beside PDQ, pHash, and OpenCV's ORB with RANSAC.

    pip install imagehash numpy opencv-python-headless pdqhash pillow
    python benches/duplicates.py WORK PHOTOS...

Half of the photos are stored. Some photos of each half are edited in eleven ways and uploaded, so
half of the uploads have no original to find. WORK keeps each stage's result for a second run.
"""

import argparse
import functools
import json
import os
import random
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import imagehash
import numpy as np
import pdqhash
from edits import are_twins, jpeg, reposts
from numpy.typing import NDArray
from PIL import Image

# For each upload, the stored photos that a method names, and how sure it is. Higher is surer.
Claims = list[dict[str, float]]

FALSE_MATCHES = 1 / 400
BACKDROPS = 16
# ORB cannot try every stored photo, so it gets as many of the nearest codes as `match` does.
SHORTLIST = 24


@dataclass
class Upload:
    path: Path
    edit: str
    original: Path


class Trial:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.work, chance = args, args.work.resolve(), random.Random(0)
        photos = sorted(p.resolve() for root in args.photos for p in root.rglob("*.*"))
        chance.shuffle(photos)
        if args.subjects:
            subjects = list(dict.fromkeys(photo.parent for photo in photos))
            photos.sort(key=lambda photo: subjects.index(photo.parent) % 2)
        backdrops, half = photos[-BACKDROPS:], len(photos) // 2
        self.stored, absent = photos[:half], photos[half:-BACKDROPS]
        count = min(args.originals, len(absent))
        self.edits, self.backdrops = reposts(backdrops), backdrops
        self.uploads = []
        (self.work / "uploads").mkdir(parents=True, exist_ok=True)
        for number, photo in enumerate(self.stored[:count] + absent[:count]):
            for name, edit in self.edits.items():
                path = self.work / "uploads" / f"{number} {name}.jpg"
                if not path.exists():
                    edited = edit(Image.open(photo).convert("RGB"), random.Random(path.name))
                    path.write_bytes(jpeg(edited, 85))
                self.uploads.append(Upload(path, name, photo))

    def lookalike(self, *arguments: object) -> list[Any]:
        line = [self.args.binary, *map(str, arguments), "--json"]
        return [json.loads(line) for line in subprocess.check_output(line).splitlines()]

    def cached(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def ours(self) -> Claims:
        self.lookalike("add", *self.stored, "--data", self.work / "store")
        lines = self.lookalike("match", self.work / "uploads", "--data", self.work / "store")
        found = {line["path"]: {m["id"]: m["score"] for m in line["matches"]} for line in lines}
        return [found[str(upload.path)] for upload in self.uploads]

    def nearest(self, stored: NDArray[Any], uploads: NDArray[Any]) -> Claims:
        """By the least Hamming distance of each upload's several codes, negated."""
        signs = [2 * bits.astype(np.float32) - 1 for bits in (uploads, stored)]
        closeness = (signs[0] @ signs[1].T - stored.shape[1]).max(axis=1) / 2
        best = np.argsort(-closeness, kind="stable")[:, :SHORTLIST]
        rows = zip(closeness, best, strict=True)
        return [{str(self.stored[at]): float(row[at]) for at in places} for row, places in rows]

    def hashed(self, codes: Callable[[Image.Image], Any]) -> Claims:
        stored = [codes(Image.open(path).convert("RGB"))[0] for path in self.stored]
        uploads = [codes(Image.open(upload.path)) for upload in self.uploads]
        return self.nearest(np.array(stored), np.array(uploads))

    def codes(self) -> Claims:
        lines = self.lookalike("encode", *self.stored, self.work / "uploads")
        packed = {
            line["path"]: np.frombuffer(bytes.fromhex(line["code"]), np.uint8) for line in lines
        }
        stored = [np.unpackbits(packed[str(path)]) for path in self.stored]
        uploads = [[np.unpackbits(packed[str(upload.path)])] for upload in self.uploads]
        return self.nearest(np.array(stored), np.array(uploads))

    def orb(self) -> Claims:
        claims = []
        for upload, shortlist in zip(self.uploads, self.cached("codes", self.codes), strict=True):
            ours = [keypoints(str(upload.path), 1000, mirrored) for mirrored in (False, True)]
            counts = (max(inliers(stored_keypoints(p), each) for each in ours) for p in shortlist)
            claims.append(dict(zip(shortlist, map(float, counts), strict=True)))
        return claims

    def is_false(self, upload: Upload, claimed: str) -> bool:
        """A set may hold one photo twice. Other views of a subject are neither right nor false."""
        if self.args.subjects:
            return Path(claimed).parent != upload.original.parent
        shown = [upload.original, *(self.backdrops if upload.edit == "inset" else [])]
        same = {path.resolve() for path in self.args.same}
        return not any(
            are_twins(photo, Path(claimed)) or {photo, Path(claimed)} <= same for photo in shown
        )

    def column(self, claims: Claims, threshold: float | None = None) -> list[str]:
        """With no threshold, the most lenient that keeps this trial's false matches in bounds."""
        trials = list(zip(self.uploads, claims, strict=True))
        worst = [
            max((score for path, score in found.items() if self.is_false(u, path)), default=-np.inf)
            for u, found in trials
        ]
        if threshold is None:
            threshold = sorted(worst, reverse=True)[int(FALSE_MATCHES * len(worst))] + 1
        recalls = [
            np.mean(
                [
                    found.get(str(upload.original), -np.inf) >= threshold
                    for upload, found in trials[: len(trials) // 2]
                    if upload.edit == edit
                ]
            )
            for edit in self.edits
        ]
        figures = [f"{recall:.2f}" for recall in recalls] + [f"{np.mean(recalls):.3f}"]
        return [*figures, str(sum(score >= threshold for score in worst)), f"{abs(threshold):g}"]

    def times(self) -> None:
        """The least of three runs each."""

        def seconds(*arguments: object) -> float:
            def once() -> float:
                start = time.perf_counter()
                self.lookalike(*arguments)
                return time.perf_counter() - start

            return min(once() for _ in range(3))

        some = [upload.path for upload in self.uploads[:: len(self.uploads) // 50]]
        self.lookalike("add", *self.stored, "--data", self.work / "store")
        serve = [self.args.binary, "serve", "--data", self.work / "store", "--http", "off"]
        with subprocess.Popen([*serve, "--listen", self.args.listen]) as server:
            try:
                time.sleep(5)
                for command in ("search", "match"):
                    each = [seconds(command, path, "--server", self.args.listen) for path in some]
                    print(f"{command}: a median of {1000 * np.median(each):.0f} ms")
            finally:
                server.terminate()
        folder = [*self.stored, *(upload.path for upload in self.uploads[:220])]
        for command in ("encode", "duplicates"):
            print(f"{command}: {seconds(command, *folder):.1f} s for {len(folder)} files")


def keypoints(path: str, count: int, mirrored: bool) -> tuple[NDArray[Any], Any]:
    picture = np.asarray(Image.open(path).convert("L"))
    scale = min(2, (448 * 336 / picture.size) ** 0.5)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=method)
    orb = cv2.ORB.create(count, fastThreshold=10)
    points, descriptions = orb.detectAndCompute(cv2.flip(resized, 1) if mirrored else resized, None)
    return np.array([point.pt for point in points], np.float32), descriptions


@functools.cache
def stored_keypoints(path: str) -> tuple[NDArray[Any], Any]:
    return keypoints(path, 500, False)


def inliers(stored: tuple[NDArray[Any], Any], upload: tuple[NDArray[Any], Any]) -> int:
    """Lowe's ratio test, then the pairs that agree with a homography, each place counted once."""
    if min(len(stored[0]), len(upload[0])) < 2:
        return 0
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(stored[1], upload[1], k=2)
    pairs = {a.trainIdx: a.queryIdx for a, b in nearest if a.distance < 0.75 * b.distance}
    if len(pairs) < 8:
        return 0
    here, there = stored[0][list(pairs.values())], upload[0][list(pairs)]
    _, agreeing = cv2.findHomography(here, there, cv2.RANSAC, 4, maxIters=500)
    return 0 if agreeing is None else int(agreeing.sum())


def pdq(picture: Image.Image) -> Any:
    return pdqhash.compute_dihedral(np.asarray(picture))[0]


def phash(picture: Image.Image) -> Any:
    """In all eight orientations, as PDQ has."""
    turned = [picture, *map(picture.transpose, Image.Transpose)]
    return [imagehash.phash(each).hash.ravel() for each in turned]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--originals", type=int, default=48, help="photos to edit, of each half")
    parser.add_argument("--subjects", action="store_true", help="each folder shows one subject")
    parser.add_argument("--same", type=Path, nargs=2, default=[], help="two crops of one photo")
    parser.add_argument("--times", action="store_true", help="time the commands instead")
    parser.add_argument("--listen", default="127.0.0.1:50151", help="for the server that is timed")
    parser.add_argument("--binary", default="target/release/lookalike")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    cv2.setNumThreads(1)
    trial = Trial(parser.parse_args())
    if trial.args.times:
        return trial.times()

    peers = {
        "Codes alone": trial.column(trial.cached("codes", trial.codes)),
        "PDQ": trial.column(trial.cached("pdq", lambda: trial.hashed(pdq))),
        "pHash": trial.column(trial.cached("phash", lambda: trial.hashed(phash))),
        "ORB": trial.column(trial.cached("orb", trial.orb)),
    }
    columns = {"`match`": [*trial.column(trial.cached("match", trial.ours), 0)[:-1], ""], **peers}
    print(f"{len(trial.stored)} photos stored, {len(trial.uploads)} uploads\n")
    print("| Edit |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    names = [*trial.edits, "All", "Uploads with a false match", "Threshold"]
    for row in zip(names, *columns.values(), strict=True):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
