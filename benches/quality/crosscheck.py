"""Scores a model with NumPy alone, and fails unless `lookalike eval` gives the same figures.

    python benches/quality/crosscheck.py MODEL.onnx QUERIES.csv DATABASE.csv

Only the codes come from Lookalike, through `lookalike encode`.
"""

import argparse
import csv
import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

K = 100
Floats = NDArray[np.float64]


class Coded(NamedTuple):
    """A set in the order of its files' hashes, which is how `eval` breaks ties."""

    digests: list[str]
    labels: list[set[str]]
    signs: Floats


def run(*command: object) -> list[dict[str, Any]]:
    output = subprocess.check_output([*map(str, command), "--json"], text=True)
    return [json.loads(line) for line in output.splitlines()]


def encode(binary: str, model: Path, table: Path, bits: int) -> Coded:
    with table.open(encoding="utf-8") as file:
        labels = {(table.parent / r["path"]).resolve(): r["labels"] for r in csv.DictReader(file)}
    codes = {Path(r["path"]): r["code"] for r in run(binary, "encode", "--model", model, *labels)}
    order = sorted((hashlib.sha256(path.read_bytes()).hexdigest(), path) for path in labels)
    packed = np.array([list(bytes.fromhex(codes[path])) for _, path in order], np.uint8)
    return Coded(
        [digest for digest, _ in order],
        [set(labels[path].split("|")) for _, path in order],
        np.unpackbits(packed, axis=1)[:, :bits] * 2.0 - 1.0,
    )


def average_precision(hits: NDArray[np.bool_]) -> float:
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(precisions[hits].mean()) if hits.any() else 0.0


def score(queries: Coded, database: Coded) -> dict[str, float]:
    names = sorted(set().union(*queries.labels, *database.labels))
    asked, held = (
        np.array([[n in s for n in names] for s in c.labels]) for c in (queries, database)
    )
    rankings = []
    for digest, classes, signs in zip(queries.digests, asked, queries.signs, strict=True):
        order = np.argsort(-database.signs @ signs, kind="stable")
        order = order[np.array(database.digests)[order] != digest]
        rankings.append((held[order] & classes).any(axis=1))

    bits = database.signs.shape[1]
    known, unknown = (np.c_[c.signs, np.ones(len(c.signs))] for c in (database, queries))
    weights = np.linalg.solve(known.T @ known + bits * np.eye(bits + 1), known.T @ held)
    varying = database.signs[:, database.signs.std(axis=0) > 0]
    correlations = np.atleast_2d(np.corrcoef(varying.T))[np.triu_indices(varying.shape[1], 1)]
    return {
        "mAP": float(np.mean([average_precision(hits) for hits in rankings])),
        f"mAP@{K}": float(np.mean([average_precision(hits[:K]) for hits in rankings])),
        f"precision@{K}": float(np.mean([hits[:K].mean() for hits in rankings])),
        "balance": float(1 - np.abs(database.signs.mean(axis=0)).mean()),
        "correlation": float(np.abs(correlations).mean()),
        "recognition": float(asked[np.arange(len(asked)), (unknown @ weights).argmax(1)].mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "queries", "database"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--binary", default="target/release/lookalike")
    args = parser.parse_args()

    sets = ["--queries", args.queries, "--database", args.database]
    [told] = run(args.binary, "eval", "--model", args.model, *sets, "-k", K, "--recognition")
    [top], used = told["hamming"]["top"], told["bit_use"]
    theirs = [told["hamming"]["map"], top["map"], top["precision"]]
    theirs += [used["balance"], used["correlation"], told["recognition"]]
    tables = (args.queries, args.database)
    ours = score(*(encode(args.binary, args.model, t, told["model"]["bits"]) for t in tables))
    for (name, expected), found in zip(ours.items(), theirs, strict=True):
        print(f"{name:14} NumPy {expected:.12f}  eval {found:.12f}")
    if not np.allclose(list(ours.values()), theirs, rtol=0, atol=1e-9):
        raise SystemExit("the figures differ")


if __name__ == "__main__":
    main()
