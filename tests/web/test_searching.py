"""Searching, browsing and reviewing duplicates."""

import re

from harness import choose, drop, file, paste, picture
from playwright.sync_api import expect


def names(page):
    return page.locator(".pages a .name")


def test_a_picked_pasted_or_dropped_picture_finds_its_original(page, server, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.goto(f"{server.url}/#/search?collection=shapes")
    choose(page, "Choose a picture", file("query.jpg", picture(3, quality=70)))
    expect(names(page).first).to_have_text("3.jpg")
    expect(page.get_by_role("status")).to_have_text(re.compile(r"9 hits in 9 items · [\d.]+ ms"))
    hits = server.call("search", picture(3, quality=70), collection="shapes")["hits"]
    expect(page.locator(".distance b")).to_have_text([str(hit["distance"]) for hit in hits])
    expect(page.locator(".pages dd").first).to_have_text("3")
    expect(page.locator(".pages img").first).to_have_js_property("naturalWidth", 224)

    paste(page, picture(4))
    expect(names(page).first).to_have_text("4.jpg")
    (tmp_path / "dropped.jpg").write_bytes(picture(5))
    drop(page, tmp_path / "dropped.jpg")
    expect(names(page).first).to_have_text("5.jpg")
    page.go_back()
    expect(names(page).first).to_have_text("4.jpg")
    page.reload()
    expect(page.get_by_text("no longer has the picture")).to_be_visible()
    assert all(url.startswith(server.url) for url in requests)


def test_the_keyboard_alone_filters_and_searches_from_a_hit(page, server):
    page.goto(f"{server.url}/#/browse?collection=shapes")
    expect(names(page)).to_have_count(9)
    page.keyboard.press("/")
    page.keyboard.type("n >= 5\n")
    expect(names(page)).to_have_text(["5.jpg", "6.jpg", "7.jpg"])
    for key in ["Tab", "Tab", "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".query .name")).to_have_text("6.jpg")
    expect(names(page)).to_have_count(2)
    page.go_back()
    expect(page.locator(".card:focus .name")).to_have_text("6.jpg")


def test_a_radius_narrows_and_mistakes_are_explained(page, server):
    page.goto(f"{server.url}/#/search?collection=codes&id=000")
    page.get_by_label("Radius").fill("1")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text([f"{1 << bit:03}" for bit in range(8)])
    page.get_by_label("Radius").fill("0")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No item is within 0 bits.")).to_be_visible()
    page.get_by_label("Filter").fill("colour = 1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("colour")

    page.get_by_label("Collection").select_option("shapes")
    choose(page, "Choose a picture", file("paper.jpg", b"%PDF-1.7"))
    expect(page.get_by_role("alert")).to_contain_text("PDF")
    page.goto(f"{server.url}/#/browse?collection=gone")
    expect(page.get_by_text("No such collection")).to_be_visible()


def test_pages_follow_on_and_the_back_button_keeps_them(page, server):
    page.goto(f"{server.url}/#/browse?collection=codes")
    for count in [120, 130]:
        page.get_by_role("button", name="Show more").click()
        expect(names(page)).to_have_count(count)
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    names(page).last.click()
    expect(page.locator(".query .name")).to_have_text("129")
    page.get_by_role("button", name="Show more").click()
    expect(names(page)).to_have_count(120)
    page.go_back()
    expect(names(page)).to_have_text([f"{n:03}" for n in range(130)])
    expect(names(page).last).to_be_in_viewport()


def test_copies_are_set_apart_and_a_huge_group_stays_one(page, server, tmp_path):
    page.goto(f"{server.url}/#/duplicates?collection=shapes")
    page.get_by_role("button", name="Find duplicates").click()
    copies = page.get_by_role("region", name="Copies")
    expect(copies.locator(".name")).to_have_text(["0.jpg", "copy.jpg"])

    equal = ({"id": f"{n:04}", "code": "ff"} for n in range(2500))
    server.import_codes(tmp_path / "equal.jsonl", "equal", equal)
    page.goto(f"{server.url}/#/duplicates?collection=equal")
    expect(page.get_by_role("status")).to_contain_text("2,500 items")
    page.get_by_role("button", name="Find duplicates").click()
    expect(page.get_by_role("status")).to_have_text("1 group in 2,500 items")
    page.get_by_role("region", name="Similar").get_by_role("button", name="2,488 more").click()
    expect(page.locator(".card")).to_have_count(60)
    expect(copies).to_be_hidden()


def test_every_view_fits_a_phone(page, server):
    page.set_viewport_size({"width": 320, "height": 640})
    for view, last in [
        ("search?", "Start from an item"),
        ("search?id=0.jpg&", "8 hits"),
        ("match?", "Has this picture been seen?"),
        ("browse?", "7.jpg"),
        ("duplicates?", "Find copies"),
        ("add?", "Choose a folder"),
    ]:
        page.goto(f"{server.url}/#/{view}collection=shapes")
        expect(page.get_by_text(last)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, view
