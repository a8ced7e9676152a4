"""The three examples, and the README's, each against a collection that starts empty."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from lookalike import Client
from support import BINARY, drawing

ROOT = Path(__file__).parents[3]
README = re.findall(r"```python\n(.*?)```", (ROOT / "clients/python/README.md").read_text(), re.S)
WITHOUT_EXTRAS = "import sys; sys.modules.update(numpy=None, PIL=None)\n"

EXAMPLES = {
    "python": [sys.executable, ROOT / "examples/search.py"],
    "grpcurl": [ROOT / "examples/search.sh"],
    "rust": [Path(BINARY).parent / "examples/search"],
    "readme": [sys.executable, "-c", WITHOUT_EXTRAS + README[0]],
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_finds_a_smaller_copy(server, tmp_path, example):
    (photos := tmp_path / "photos").mkdir()
    for seed in range(3):
        drawing(seed).save(photos / f"{seed}.jpg")
    drawing(1).resize((90, 60)).save(tmp_path / "query.jpg")
    with Client(server.address) as client:
        client.delete([item.id for item in client.items()])

    printed = subprocess.check_output(
        [*EXAMPLES[example], photos, "query.jpg"],
        cwd=tmp_path,
        env=os.environ | {"LOOKALIKE_SERVER": f"http://{server.address}"},
        text=True,
    )
    hits = [line.split(" ", 1) for line in printed.splitlines()]
    assert len(hits) == 3 and hits[0][0].isdigit() and hits[0][1] == str(photos / "1.jpg")
