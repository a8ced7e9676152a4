"""Matching a picture, and the three kinds of duplicate."""

import io
import random

import pytest
from harness import choose, file, paste, picture
from PIL import Image, ImageDraw
from playwright.sync_api import expect


def jpeg(image):
    contents = io.BytesIO()
    image.save(contents, "JPEG", quality=90)
    return contents.getvalue()


def shapes(seed):
    """A picture with enough corners to be aligned by."""
    chance, image = random.Random(seed), Image.open(io.BytesIO(picture(seed))).resize((640, 480))
    draw = ImageDraw.Draw(image)
    for _ in range(80):
        x, y = chance.randrange(640), chance.randrange(480)
        corners = [(x + chance.randint(-60, 60), y + chance.randint(-60, 60)) for _ in range(3)]
        draw.polygon(corners, fill=tuple(chance.randbytes(3)))
    return image


CROP = jpeg(shapes(0).crop((160, 0, 640, 360)))
SMALL = jpeg(shapes(0).resize((320, 240)))


@pytest.fixture(scope="module", autouse=True)
def seen(server):
    server.run("collection", "create", "seen", "--thumbnails")
    for id, contents in [("whole", jpeg(shapes(0))), ("a small", SMALL), ("crop", CROP)]:
        server.call("items", contents, collection="seen", id=id)


def test_a_match_shows_the_shared_part_on_both_pictures(page, server):
    page.goto(f"{server.url}/#/match?collection=seen")
    choose(page, "Choose a picture", file("upload.jpg", CROP))
    expect(page.locator(".pair .tally")).to_have_text(["Copy", "Edit", "Edit"])
    pair = page.get_by_role("article", name="whole")
    expect(pair).to_contain_text("640 × 480")
    parts = pair.get_by_role("img", name="The shared part")
    expect(parts).to_have_count(2)
    for side, expected in enumerate([(0, 0, 1, 1), (0.25, 0, 0.75, 0.75)]):
        whole, part = pair.locator("img").nth(side).bounding_box(), parts.nth(side).bounding_box()
        left, top = (part["x"] - whole["x"], part["y"] - whole["y"])
        width, height = whole["width"], whole["height"]
        found = (left / width, top / height, part["width"] / width, part["height"] / height)
        assert found == pytest.approx(expected, abs=0.05)
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    paste(page, jpeg(shapes(1)))
    expect(page.get_by_text("Not seen")).to_be_visible()
    page.get_by_role("link", name="Show what looks alike").click()
    expect(page.get_by_role("status")).to_contain_text("3 hits")


def test_duplicates_show_edits_apart_and_the_best_copy_first(page, server):
    page.goto(f"{server.url}/#/duplicates?collection=seen")
    page.get_by_role("button", name="Find duplicates").click()
    copies, edits = (page.get_by_role("region", name=name) for name in ["Copies", "Edits"])
    expect(copies.locator(".name")).to_have_text(["whole", "a small"])
    expect(copies.locator(".caption")).to_contain_text(["640 × 480", "320 × 240"])
    expect(edits.locator(".name")).to_have_text(["whole", "crop"])
    expect(edits.locator(".distance")).to_contain_text("score")
