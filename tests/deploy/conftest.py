"""One control plane for all the tests, and a namespace for each."""

import itertools
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import Namespace, control_plane
from PIL import Image

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    with control_plane(tmp_path_factory.mktemp("cluster")) as config:
        yield config


@pytest.fixture
def namespace(kubeconfig: Path) -> Namespace:
    namespace = Namespace(kubeconfig, f"test-{next(NUMBERS)}")
    namespace.create()
    return namespace


@pytest.fixture
def picture(tmp_path: Path) -> Path:
    path = tmp_path / "picture.png"
    Image.radial_gradient("L").save(path)
    return path


@pytest.fixture
def silent_port() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
