import itertools
import os

import lookalike
import pytest
from support import Awaited, Server

MODEL = "dinov2-small-fast"
NUMBERS = itertools.count()

# They could aim a test at this user's own server or store.
for name in list(os.environ):
    if name.startswith("LOOKALIKE_") and name != "LOOKALIKE_CACHE":
        del os.environ[name]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), model=MODEL) as server:
        yield server


@pytest.fixture(params=[lookalike.Client, Awaited], ids=["sync", "async"])
def connect(request):
    return request.param


@pytest.fixture
def name():
    return f"test-{next(NUMBERS)}"


@pytest.fixture
def codes_client(connect, server, name):
    with connect(server.address, collection=name) as client:
        client.create_collection(name, bits=64)
        yield client


@pytest.fixture
def client(connect, server, name):
    with connect(server.address, collection=name) as client:
        client.create_collection(name, model=MODEL)
        yield client
