"""Adding files and folders."""

from harness import choose, drop, file, picture
from playwright.sync_api import expect


def outcome(page):
    return page.locator(".report").get_by_role("status")


def test_a_first_upload_turns_thumbnails_on_and_reports_each_file(page, server):
    page.goto(f"{server.url}/#/search?collection=default")
    page.get_by_role("link", name="Add pictures").click()
    namesakes = [file("cat.jpg", picture(1)), file("cat.jpg", picture(2))]
    bad = [file("paper.jpg", b"%PDF-1.7"), file("huge.jpg", bytes(2_000_000))]
    choose(page, "Choose files", namesakes + bad)
    expect(outcome(page)).to_have_text("2 added · 2 failed")
    expect(page.get_by_role("listitem").filter(has_text="paper.jpg")).to_contain_text("PDF")
    expect(page.get_by_role("listitem").filter(has_text="huge.jpg")).to_contain_text("limit")
    expect(page.locator(".card img")).to_have_count(2)

    page.get_by_label("Leave out copies").check()
    again = [namesakes[0], file("b.jpg", picture(3)), file("small.jpg", picture(3, quality=50))]
    choose(page, "Choose files", again)
    expect(outcome(page)).to_have_text("1 added · 1 already here · 1 copy left out")
    expect(page.get_by_role("listitem")).to_contain_text("a copy of b.jpg")
    assert server.call("collection")["count"] == 3
    expect(page.locator("option:checked")).to_have_text("default · 3 items")
    page.go_back()
    expect(page.locator(".card")).to_have_count(3)
    expect(page.get_by_text("Start from an item")).to_be_visible()


def test_a_folder_is_picked_or_dropped_and_thumbnails_are_offered(page, server, tmp_path):
    folder = tmp_path / "trip"
    for seed, name in enumerate(
        ["a.jpg", "day 2/b.jpg", ".cache/c.jpg", "@eaDir/d.jpg", "notes.txt"]
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(picture(seed))
    server.run("collection", "create", "plain")
    page.goto(f"{server.url}/#/add?collection=plain")
    choose(page, "Choose a folder", folder)
    expect(outcome(page)).to_contain_text("2 added")
    expect(page.get_by_text("No thumbnail", exact=True)).to_have_count(2)
    expect(page.get_by_label("Leave out copies")).to_be_disabled()

    page.get_by_role("button", name="Keep thumbnails").click()
    expect(page.get_by_label("Leave out copies")).to_be_enabled()
    drop(page, folder)
    expect(outcome(page)).to_have_text("0 added · 2 already here · 1 other file skipped")
    page.get_by_role("navigation").get_by_text("Browse").click()
    expect(page.locator(".pages img")).to_have_count(2)
    items = server.call("items", collection="plain")["items"]
    assert [item["id"].split("@")[0] for item in items] == ["trip/a.jpg", "trip/day 2/b.jpg"]


def test_a_lost_connection_pauses_the_queue_and_loses_no_file(page, server):
    server.run("collection", "create", "patchy", "--thumbnails")
    page.goto(f"{server.url}/#/add?collection=patchy")
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    page.context.set_offline(True)
    choose(page, "Choose files", [file(f"{n}.jpg", picture(n)) for n in range(6)])
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    expect(page.get_by_text("Paused after 0 of 6 files")).to_be_visible()
    page.context.set_offline(False)
    page.get_by_role("button", name="Resume").click()
    expect(outcome(page)).to_have_text("6 added")
    assert server.call("collection", collection="patchy")["count"] == 6
