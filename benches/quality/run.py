"""Measures the tables of docs/quality.md and prints them as Markdown.

    python benches/quality/run.py DATA WORK [TABLE...]

DATA holds the data sets that page names. WORK gets the subsets, the models and results.jsonl, a
record of every command with its output; a command that is on record is not run again.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sets

Result = dict[str, Any]
Table = Iterator[list[object]]

DINO = "--backbone dinov2-small"
RESNET = "--backbone resnet50 --input-size 160"
BACKBONES = {"DINOv2-small": DINO, "ResNet-50": RESNET}
CIFAR = "--images cifar-train.csv"
SHORT = "--queries cifar-queries.csv --database cifar-database.csv -k 200"


@dataclass
class Lab:
    binary: Path
    work: Path

    def measure(self, train: str, evaluate: str) -> Result:
        """Trains on every given picture, evaluates, and adds the size of the model's file."""
        log = self.work / "results.jsonl"
        log.touch()
        for line in log.read_text().splitlines():
            known: Result = json.loads(line)
            if (known["train"], known["eval"]) == (train, evaluate):
                return known
        model = "models/" + "".join(c if c.isalnum() else "-" for c in train) + ".onnx"
        trained = self.run(f"train --method {train} --validation 0 --out {model}")
        scored = self.run(f"eval --model {model} {evaluate} --cache")
        result = {"train": train, "eval": evaluate, "bytes": trained["bytes"], **scored}
        with log.open("a") as file:
            print(json.dumps(result), file=file)
        return result

    def run(self, command: str) -> Result:
        print("lookalike", command, file=sys.stderr)
        arguments = [str(self.binary), *command.split(), "--json"]
        result: Result = json.loads(subprocess.check_output(arguments, cwd=self.work))
        return result


def whole(result: Result, ranking: str = "hamming") -> float:
    return float(result[ranking]["map"])


def top(result: Result, ranking: str = "hamming") -> float:
    return float(result[ranking]["top"][0]["map"])


def both(score: Callable[[Result, str], float], result: Result) -> str:
    return f"{score(result, 'hamming'):.3f} ({score(result, 'reranked'):.3f})"


def msfp(lab: Lab) -> Table:
    widths = (12, 24, 36, 48)
    yield ["Backbone", "Method", *(f"{bits} bits" for bits in widths)]
    for name, backbone in BACKBONES.items():
        for method in ("msfp", "itq --pooling fusion", "lsh --pooling fusion"):
            runs = (lab.measure(f"{method} {backbone} {CIFAR} --bits {n}", SHORT) for n in widths)
            yield [name, method.split()[0], *(both(whole, run) for run in runs)]


def pts3h(lab: Lab) -> Table:
    yield ["Backbone", "Labels", "Labelled only", "With unlabelled", "Mean gain", "Least gain"]
    for name, backbone in BACKBONES.items():
        for labels in (100, 500):
            common = f"pts3h {backbone} --bits 48 --views 1"
            runs = [f"{common} --images cifar-{labels}-{n}.csv --seed {n}" for n in range(3)]
            alone, helped = (
                [whole(lab.measure(run + more, SHORT)) for run in runs]
                for more in ("", " --unlabelled cifar-train.csv")
            )
            gains = [b - a for a, b in zip(alone, helped, strict=True)]
            listed = (" / ".join(f"{score:.3f}" for score in seeds) for seeds in (alone, helped))
            yield [name, labels, *listed, statistics.mean(gains), min(gains)]


def deepbit(lab: Lab) -> Table:
    yield from unsupervised(lab, BACKBONES, CIFAR, SHORT)


def deepbit_full(lab: Lab) -> Table:
    everything = "--queries data/cifar10/test --database data/cifar10/train -k 1000"
    backbone = {"ResNet-18": "--backbone resnet18 --input-size 128"}
    yield from unsupervised(lab, backbone, CIFAR, everything)


def deepbit_vgg(lab: Lab) -> Table:
    reduced = "--queries cifar-queries.csv --database cifar-tuning-database.csv -k 60"
    backbone = {"VGG-16": "--backbone vgg16 --input-size 64"}
    yield from unsupervised(lab, backbone, "--images cifar-500-0.csv", reduced)


def unsupervised(lab: Lab, backbones: dict[str, str], images: str, protocol: str) -> Table:
    widths = (16, 32, 64)
    yield ["Backbone", "Method", *(f"{bits} bits" for bits in widths)]
    for name, backbone in backbones.items():
        for method in ("deepbit", "itq", "lsh"):
            runs = (
                lab.measure(f"{method} {backbone} {images} --bits {n}", protocol) for n in widths
            )
            yield [name, method, *(both(top, run) for run in runs)]


def own(lab: Lab) -> Table:
    methods = {
        "itq": "itq --images own-all.csv",
        "deepbit": "deepbit --images own-all.csv",
        "itq, on the labelled": "itq --images own-labelled.csv",
        "msfp": "msfp --images own-labelled.csv",
        "pts3h": "pts3h --images own-labelled.csv --unlabelled own-all.csv",
    }
    protocol = "--queries data/flowers17/test --database own-database.csv"
    yield ["Backbone", *methods]
    for name in ("resnet18", "resnet50", "dinov2-small"):
        runs = (lab.measure(f"{train} --backbone {name}", protocol) for train in methods.values())
        yield [name, *map(whole, runs)]


def scratch(lab: Lab) -> Table:
    train = "msfp --backbone small --images data/cifar10/train --bits 48 --epochs 16"
    yield ["Network", "mAP"]
    yield ["small", both(whole, lab.measure(train, "--queries data/cifar10/test"))]


def pooling(lab: Lab) -> Table:
    methods = {
        "msfp, fusion": "msfp",
        "msfp, pyramid": "msfp --pooling pyramid",
        "itq": "itq --pooling fusion",
        "lsh": "lsh --pooling fusion",
    }
    runs = {
        "SVHN": ("--input-size 128", "data/svhn/train", "data/svhn/test"),
        "corel5k": ("--input-size 160", "data/corel5k/train.csv", "data/corel5k/test.csv"),
    }
    yield ["Method", *runs, "File, MB"]
    for name, method in methods.items():
        results = [
            lab.measure(
                f"{method} --backbone resnet50 {size} --images {train} --bits 48",
                f"--queries {test} --database {train}",
            )
            for size, train, test in runs.values()
        ]
        yield [name, *map(whole, results), round(results[0]["bytes"] / 1e6)]


def finetune(lab: Lab) -> Table:
    train = "msfp --backbone resnet18 --input-size 64 --images data/svhn/train --bits 48"
    protocol = "--queries data/svhn/test --database data/svhn/train"
    yield ["Stages trained", "mAP"]
    for stages in (0, 5):
        yield [stages, whole(lab.measure(f"{train} --finetune {stages}", protocol))]


def rotation(lab: Lab) -> Table:
    flowers = "--queries data/flowers17/test --database data/flowers17/train --recognition"
    yield ["Method", "Flowers-17, accuracy", "Flowers-17, mAP", "Patches, false positives"]
    for name, method in (
        ("deepbit", "deepbit"),
        ("deepbit, no rotation term", "deepbit --views 0"),
        ("itq", "itq"),
    ):
        train = f"{method} --backbone resnet18 --bits 256"
        recognised = lab.measure(f"{train} --images data/flowers17/train", flowers)
        matched = lab.measure(
            f"{train} --input-size 128 --images patches-train", "--pairs patch-pairs.csv"
        )
        errors = matched["matching"]["false_positives_at_95_recall"]
        yield [name, recognised["recognition"], whole(recognised), errors]


TABLES = {
    table.__name__: table
    for table in (msfp, scratch, pooling, finetune, pts3h, own)
    + (deepbit, deepbit_full, deepbit_vgg, rotation)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--binary", type=Path, default="target/release/lookalike")
    args = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    (args.work / "models").mkdir(parents=True, exist_ok=True)
    if not (args.work / "data").exists():
        sets.write_all(args.data.resolve(), args.work)
        (args.work / "data").symlink_to(args.data.resolve())
    for name in args.tables:
        header, *rest = TABLES[name](Lab(args.binary.resolve(), args.work))
        rule: list[object] = ["---"] * len(header)
        print(f"\n{name}\n")
        for row in (header, rule, *rest):
            print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in row), "|")


if __name__ == "__main__":
    main()
