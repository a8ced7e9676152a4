"""What can be checked of the image and the Compose file with no container engine."""

import json
import os
import re
import tomllib
from pathlib import Path

import image
import pytest
import yaml
from cluster import CHART, Object
from processes import ROOT, Failed, background, free_ports, run, wait_for

KEY = "a-key-for-this-test"


def compose(*files: str, **variables: str) -> Object:
    arguments = [f"--file={ROOT}/deploy/{file}" for file in files]
    env = {"PATH": os.environ["PATH"], **variables}
    config = run("docker-compose", *arguments, "config", "--format=json", env=env)
    return json.loads(config)["services"]["lookalike"]


def test_the_image_does_not_serve_without_a_key(tmp_path: Path) -> None:
    env = image.environment() | {"LOOKALIKE_DATA": str(tmp_path)}
    with pytest.raises(Failed, match="--allow-unauthenticated"):
        run(image.BINARY, "serve", env=env)


def test_compose_does_not_start_without_a_key() -> None:
    with pytest.raises(Failed, match="LOOKALIKE_API_KEY"):
        compose("compose.yaml")


@pytest.mark.parametrize(
    ("files", "target"),
    [(["compose.yaml"], "cpu"), (["compose.yaml", "compose.cuda.yaml"], "cuda")],
)
def test_compose_builds_its_target_and_publishes_on_loopback(files: list[str], target: str) -> None:
    service = compose(*files, LOOKALIKE_API_KEY=KEY)
    assert service["build"]["target"] == target
    assert f"FROM base AS {target}\n" in image.DOCKERFILE
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


def test_the_compose_service_passes_its_health_check_only_while_it_runs(tmp_path: Path) -> None:
    service = compose("compose.yaml", LOOKALIKE_API_KEY=KEY)
    ports = dict(zip([str(port["target"]) for port in service["ports"]], free_ports(2)))

    def moved(text: str) -> str:
        return re.sub(rf"(?<=:)({'|'.join(ports)})$", lambda port: str(ports[port[0]]), text)

    env = image.environment() | service["environment"] | {"LOOKALIKE_DATA": str(tmp_path)}
    env = {name: moved(value) for name, value in env.items() if value is not None}
    check = [image.BINARY, *map(moved, service["healthcheck"]["test"][2:])]
    with background([image.BINARY, "serve"], env) as server:
        wait_for(lambda: "default" in run(*check, env=env), server)
    with pytest.raises(Failed):
        run(*check, env=env)


def test_versions_agree_with_the_crate() -> None:
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == package["version"]
    assert f"FROM rust:{package['rust-version']}-" in image.DOCKERFILE


def test_the_cuda_image_has_the_runtime_that_the_binary_pins() -> None:
    requirements = (ROOT / "deploy/cuda-requirements.txt").read_text()
    ((version, sha256),) = re.findall(r"onnxruntime-gpu==(\S+) --hash=sha256:(\w+)", requirements)
    source = (ROOT / "src/encoder/wheel.rs").read_text()
    assert f'"{version}"' in source and f'"{sha256}"' in source
