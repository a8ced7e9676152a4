"""Keys, hostile text, other websites, and a server that is not there yet."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness import picture, serving
from playwright.sync_api import expect

[TINY_MODEL] = (Path(__file__).parents[1] / "fixtures/format-1/store").glob("*.onnx")


def unlock(page, key):
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type(f"{key}\n")


def test_the_page_asks_for_the_key_and_a_read_only_one_cannot_add(page, tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    keys = {"LOOKALIKE_API_KEY": "writer", "LOOKALIKE_READ_KEY": "reader"}
    with serving(tmp_path / "data", "--model", TINY_MODEL, **keys) as server:
        server.run("add", tmp_path / "a.jpg")
        page.goto(f"{server.url}/#/browse")
        unlock(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not one of the server's")
        unlock(page, "reader")
        expect(page.locator(".card img")).to_have_count(1)
        page.get_by_role("link", name="Add").click()
        page.get_by_role("button", name="Use another key").click()
        unlock(page, "writer")
        page.reload()
        expect(page.get_by_role("button", name="Choose files")).to_be_visible()


def test_the_page_waits_for_a_server_that_is_starting_and_notices_it_go(page, tmp_path):
    os.mkfifo(model := tmp_path / "slow.onnx")
    with serving(tmp_path / "data", "--model", model, ready=False) as server:
        page.goto(server.url)
        expect(page.get_by_text("The server is starting")).to_be_visible()
        model.write_bytes(TINY_MODEL.read_bytes())
        expect(page.get_by_text("This collection is empty")).to_be_visible()
    page.get_by_role("link", name="Browse").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_ids_and_attributes_stay_text(page, server, tmp_path):
    markup = '"><img src=x onerror=alert(1)> #?&+%'
    items = [{"id": markup, "code": "00", "<b>": markup}, {"id": "other", "code": "01"}]
    server.import_codes(tmp_path / "markup.jsonl", "markup", items)
    page.goto(f"{server.url}/#/browse?collection=markup")
    expect(page.locator(".card dl")).to_have_text(f"<b>{markup}")
    page.locator("a.card").first.click()
    expect(page.locator(".query .name")).to_have_text(markup)
    expect(page.locator(".pages .name")).to_have_text(["other"])
    expect(page.locator("main img")).to_have_count(0)


@pytest.fixture
def other_website(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as website:
        threading.Thread(target=website.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{website.server_port}"
        website.shutdown()


ATTEMPTS = """async ([url, bytes]) => {
    const load = (tag, src) => new Promise((resolve) => {
        const events = {onload: () => resolve(true), onerror: () => resolve(false)};
        document.body.append(Object.assign(document.createElement(tag), {src}, events));
    });
    const post = {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)};
    await fetch(`${url}/v1/items?collection=shapes&id=planted`, post).catch(() => {});
    await load("iframe", url);
    return [
        await load("img", `${url}/v1/thumbnail?collection=shapes&id=1.jpg`),
        await fetch(`${url}/v1/collections`).then(() => true, () => false),
    ];
}"""


def test_another_website_can_neither_read_nor_write_nor_frame(browser, server, other_website):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(other_website)
        assert page.evaluate(ATTEMPTS, [server.url, list(picture(9))]) == [False, False]
        assert page.frames[1].locator(".brand").count() == 0
        assert server.call("items", collection="shapes", id_prefix="planted")["items"] == []

        action = f"{server.url}/v1/duplicates?collection=shapes"
        page.goto(other_website)
        page.set_content(f'<form method="post" action="{action}"><button>Go</button></form>')
        with page.expect_response(action) as posted:
            page.get_by_role("button").click()
        assert posted.value.status == 403
