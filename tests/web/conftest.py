import json

import pytest
from harness import launch, picture, serving
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    """A new tab. A script's error, or a breach of the content policy, fails its test."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "violates" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`shapes` has 8 pictures and a copy of the first; `codes` has 130 codes; `default` is empty."""
    folder = tmp_path_factory.mktemp("server")
    with serving(folder / "data", "--max-image-bytes", "1MB") as server:
        server.run("collection", "create", "shapes", "--thumbnails")
        for n in range(8):
            attributes = json.dumps({"n": n})
            server.call(
                "items", picture(n), collection="shapes", id=f"{n}.jpg", attributes=attributes
            )
        server.call("items", picture(0, quality=50), collection="shapes", id="old/copy.jpg")
        codes = ({"id": f"{n:03}", "code": f"{n:016x}", "n": n} for n in range(130))
        server.import_codes(folder / "codes.jsonl", "codes", codes)
        yield server
