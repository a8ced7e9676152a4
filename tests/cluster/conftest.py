"""One MinIO for all the tests, and a prefix of its bucket for each."""

import pytest

pytest.register_assert_rewrite("history", "ledger")

from nodes import Site  # noqa: E402
from s3 import minio  # noqa: E402


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def site(s3, tmp_path):
    with Site(s3, tmp_path) as site:
        yield site
    # pytest shows these only for a test that failed.
    for node in site.nodes:
        if node.log.exists():
            print(node.address, *node.options, "\n" + node.log.read_text()[-3000:])
