"""What the CPU image gives a process: the binary and the Dockerfile's environment."""

import os
import re
from pathlib import Path

from processes import ROOT, run

BINARY = os.environ.get("LOOKALIKE_BINARY", str(ROOT / "target/debug/lookalike"))
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def environment() -> dict[str, str]:
    """The image's variables, except that the cache is this user's, filled on first use."""
    stage = DOCKERFILE.split(" AS base\n")[1].split("\nFROM ")[0]
    variables = dict(re.findall(r"\b(LOOKALIKE_\w+)=(\S+)", stage))
    del variables["LOOKALIKE_CACHE"]
    return {**host_environment(), **variables}


def host_environment() -> dict[str, str]:
    """Without the settings that could aim a test at this user's own server or store."""
    ours = [name for name in os.environ if re.match("LOOKALIKE_(?!CACHE)", name)]
    return {name: value for name, value in os.environ.items() if name not in ours}


def lookalike(*arguments: str | Path, key: str | None = None) -> str:
    keys = {"LOOKALIKE_API_KEY": key} if key else {}
    return run(BINARY, *arguments, env={**host_environment(), **keys})
