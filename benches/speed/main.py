"""Times Lookalike beside its peers. `benches/run` installs them and starts this."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import encoding
import growth
import numpy as np
import operations
import report
import searching
from ours import ROOT, Server
from timing import Row

SEARCHES = {
    suite.__name__: suite
    for suite in (
        searching.random,
        searching.clustered,
        searching.shapes,
        searching.filters,
        searching.duplicates,
    )
}
SUITES = [*SEARCHES, "real", "encode", "operations", "growth"]
RESULTS = ROOT / "target/speed/results"


def run(suite: str, folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    if suite in SEARCHES:
        with Server(folder) as server:
            yield from SEARCHES[suite](server, options.items)
    elif suite == "operations":
        for items in (options.items // 10, options.items):
            print(f"\n| With {items:,} items of 256 bits | Time | |\n|---|---|---|")
            with tempfile.TemporaryDirectory(dir=folder) as own:
                yield from operations.measure(Path(own), items)
    elif suite == "growth":
        yield from growth.measure(folder, options.items)
    elif suite == "encode" and options.photos:
        yield from encoding.encode(folder, sorted(options.photos.rglob("*.jpg")))
    elif suite == "real" and options.codes:
        lines = map(json.loads, options.codes.read_text().splitlines())
        codes = [
            np.frombuffer(bytes.fromhex(line["code"]), np.uint8) for line in lines if "code" in line
        ]
        with Server(folder) as server:
            yield from encoding.real(server, np.stack(codes))
    else:
        print(f"Left out: {suite}, which needs {'--codes' if suite == 'real' else '--photos'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=SUITES, default=SUITES, metavar="SUITE", help=", ".join(SUITES)
    )
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files, for `encode`")
    parser.add_argument(
        "--codes", type=Path, help="what `lookalike encode --json` printed, for `real`"
    )
    parser.add_argument("--chart", type=Path, help="draw the latest results to this SVG file")
    options = parser.parse_args()

    RESULTS.mkdir(parents=True, exist_ok=True)
    print("| Work | Lookalike | Others, and their time over ours |\n|---|---|---|")
    for suite in options.only:
        rows = []
        with tempfile.TemporaryDirectory(dir=RESULTS.parent) as folder:
            for row in run(suite, Path(folder), options):
                print(report.line(row), flush=True)
                rows.append(vars(row))
        (RESULTS / f"{suite}.json").write_text(json.dumps(rows))
    if options.chart:
        saved = [path for suite in SUITES if (path := RESULTS / f"{suite}.json").exists()]
        report.chart(
            [Row(**row) for path in saved for row in json.loads(path.read_text())], options.chart
        )


if __name__ == "__main__":
    main()
