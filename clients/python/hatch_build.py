"""Generates `lookalike.v1` from the server's proto when a wheel is built."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateStubs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        outputs = [f"--{kind}_out=src" for kind in ["python", "pyi", "grpc_python"]]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=lookalike/v1=."]
        subprocess.run([*protoc, *outputs, "lookalike.proto"], cwd=self.root, check=True)
        Path(self.root, "src/lookalike/v1/__init__.py").touch()
