"""What the installed wheel promises."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import lookalike

PACKAGE = Path(lookalike.__file__).parent


def test_the_declared_floors_are_those_of_the_generated_code():
    messages = (PACKAGE / "v1/lookalike_pb2.py").read_text()
    services = (PACKAGE / "v1/lookalike_pb2_grpc.py").read_text()
    (protobuf,) = re.findall(r"Protobuf Python Version: (\S+)", messages)
    (grpcio,) = re.findall(r"GRPC_GENERATED_VERSION = '(\S+)'", services)
    assert metadata.requires("lookalike") == [f"grpcio>={grpcio}", f"protobuf>={protobuf}"]


def test_the_version_is_the_crates():
    crate = tomllib.loads((Path(__file__).parents[3] / "Cargo.toml").read_text())
    assert metadata.version("lookalike") == crate["package"]["version"]


def test_both_clients_have_every_method():
    sync, asynchronous = (
        {name for name in dir(client) if not name.startswith("_")}
        for client in [lookalike.Client, lookalike.AsyncClient]
    )
    assert sync == asynchronous


def test_a_type_checker_sees_through_the_blocking_client(tmp_path):
    program = """
import lookalike
reveal_type(lookalike.Client().search("a.jpg", k=1)[0].distance)
lookalike.Client().search("a.jpg", max_distanse=1)
"""
    mypy = [sys.executable, "-m", "mypy", "--command", program]
    verdict = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.search(r'Revealed type is "(builtins\.)?int"', verdict), verdict
    assert 'Unexpected keyword argument "max_distanse"' in verdict
