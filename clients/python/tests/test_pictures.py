import os

import numpy as np
import pytest
from grpc import StatusCode
from lookalike import Client, Error, Item
from PIL import ExifTags, Image, ImageCms
from support import command, drawing, shapes


def test_paths_bytes_and_images_are_the_same_picture(client, tmp_path):
    path = tmp_path / "a.png"
    drawing(0).save(path)
    client.insert([Item("a", path), Item("other", drawing(1))])
    for hits in client.search_many([path, str(path), path.read_bytes(), drawing(0)], k=1):
        assert (hits[0].id, hits[0].distance, hits[0].score) == ("a", 0, None)
    best, other = client.search(path, rerank=True)
    assert best.score > other.score


def test_a_pillow_image_is_turned_upright_once(client, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in ["a.png", "a.tiff"]:
        drawing(0).transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
        with Image.open(tmp_path / name) as opened:
            upright, turned = client.encode([drawing(0), opened])
        assert turned == upright


def translucent(mode):
    image = drawing(0)
    image.putalpha(drawing(1).convert("L"))
    return image.convert(mode), "png", {}


def with_swapped_primaries():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    return drawing(0), "png", {"icc_profile": swapped}


FILES = {
    "alpha": translucent("RGBA"),
    "grey alpha": translucent("LA"),
    "clear colour": (drawing(0).quantize(4), "png", {"transparency": 1}),
    "palette": (drawing(0).quantize(16), "gif", {}),
    "one bit": (drawing(0).convert("1"), "png", {}),
    "16 bits": (Image.fromarray(np.array(drawing(0).convert("L"), np.uint16) * 257), "png", {}),
    "cmyk": (drawing(0).convert("CMYK"), "tiff", {}),
    "profile": with_swapped_primaries(),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_pillow_image_has_the_code_of_its_file(server, tmp_path, kind):
    image, extension, options = FILES[kind]
    path = tmp_path / f"picture.{extension}"
    image.save(path, **options)
    with Client(server.address) as client, Image.open(path) as opened:
        of_file, of_image = client.encode([path, opened])
    assert of_image == of_file and not of_file.flat


def test_bad_pictures_fail_alone_and_blank_ones_are_flagged(
    connect, server, client, name, tmp_path
):
    pictures = {
        "missing": tmp_path / "missing.jpg",
        "folder": tmp_path,
        "text": b"hello",
        "pixels": np.array(drawing(0)),
        "large": bytes(100_001),
        "blank": Image.new("RGB", (9, 9)),
    }
    with connect(server.address, collection=name, max_image_bytes=100_000) as strict:
        report = strict.insert(Item(*entry) for entry in pictures.items())
    errors = {failure.id: failure.error for failure in report.failures}
    assert errors["missing"].code == StatusCode.NOT_FOUND
    reasons = {"folder": "`add`", "text": "not a picture", "pixels": "fromarray", "large": "limit"}
    assert all(reason in errors[id].message for id, reason in reasons.items()), errors
    assert (report.stored, report.flat) == (1, ["blank"])

    missing, text, blank = client.encode(pictures[id] for id in ["missing", "text", "blank"])
    assert (missing.code, text.code) == (StatusCode.NOT_FOUND, StatusCode.INVALID_ARGUMENT)
    assert blank.flat and blank.fingerprint == client.collection().fingerprint
    assert client.search(pictures["blank"]).flat


def test_copies_are_skipped_or_grouped_where_thumbnails_are_kept(client, name):
    assert client.update_collection(name, thumbnails=True).thumbnails
    items = [Item("a", drawing(0)), Item("b", drawing(1)), Item("copy", drawing(0))]
    assert client.insert(items, skip_copies=True).copies == {"copy": "a"}
    assert client.get(["a"], thumbnails=True)["a"].thumbnail.startswith(b"\xff\xd8")
    client.insert(items[2:])
    assert [group.ids for group in client.duplicates() if group.kind == "copy"] == [["a", "copy"]]


def test_a_picture_matches_its_copies_and_edits(client, name):
    client.update_collection(name, thumbnails=True)
    client.insert([Item("a", shapes(0), {"banned": True}), Item("b", shapes(1), {"banned": False})])
    (copy,) = client.match(shapes(0).resize((320, 240)))
    assert (copy.id, copy.kind, copy.score, copy.attributes) == ("a", "copy", 1, {"banned": True})
    assert (copy.source.width, copy.source.height) == (640, 480)

    crop = shapes(0).crop((160, 0, 640, 360))
    (edit,), unseen, broken = client.match_many([crop, shapes(2), b"hello"])
    assert (edit.id, edit.kind, edit.mirrored, unseen) == ("a", "edit", False, [])
    assert edit.item_region == pytest.approx((0.25, 0, 1, 0.75), abs=0.05)
    assert broken.code == StatusCode.INVALID_ARGUMENT
    assert client.match(crop, filter="banned = false") == []
    with pytest.raises(Error, match="not a picture"):
        client.match(b"hello")


def test_a_better_copy_replaces_a_worse_one_and_groups_have_sizes(client, name):
    client.update_collection(name, thumbnails=True)
    client.insert([Item("small", shapes(0).resize((320, 240)))])
    assert client.insert([Item("a", shapes(0))], skip_copies=True).replaced == {"small": "a"}
    assert client.rename({"a": "whole", "unknown": "x"}).stored == 1
    client.insert([Item("crop", shapes(0).crop((160, 0, 640, 360)))])
    (group,) = (group for group in client.duplicates() if group.kind == "edit")
    assert (group.ids, [source.width for source in group.sources]) == (
        ["whole", "crop"],
        [640, 480],
    )
    assert 0.5 < group.scores[1] <= 1


@pytest.fixture
def folder(tmp_path):
    """A link to a folder with every awkward kind of entry."""
    root = tmp_path / "real"
    names = ["a.PNG", "sub/b", os.fsdecode(b"caf\xe9.png"), "\ufffd é.png", ".hidden/c.png"]
    for name in [*names, "../outside/d.png", "@eaDir/e.png", "sub/$Recycle.Bin/f.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        drawing(0).save(root / name, "PNG")
    (root / "notes.txt").write_text("BMW")
    (root / "broken.jpg").write_text("not a picture")
    os.link(root / "a.PNG", root / "sub/hard.png")
    os.mkfifo(root / "pipe.png")
    links = {"0-again": "sub", "0.png": "a.PNG", "loop": "..", "out": "../outside", "gone": "x"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    (tmp_path / "link").symlink_to(root)
    return tmp_path / "link"


@pytest.mark.parametrize("prefix", [None, "shop/"])
def test_add_stores_what_the_command_would(client, server, name, folder, prefix):
    report = client.add(folder, id_prefix=prefix)
    assert report.stored == 5
    assert report.skipped == {"not a picture": 2, "hidden": 1, "system folder": 2, "hard link": 1}
    assert {os.path.basename(failure.id) for failure in report.failures} == {"broken.jpg", "gone"}
    options = [f"--id-prefix={prefix}"] if prefix else []
    *_, summary = command("add", folder, f"--server={server.address}", "-c", name, *options)
    assert (summary["added"], summary["unchanged"]) == (0, 5)


def test_a_pattern_excludes_what_it_does_for_the_command(server, tmp_path):
    top = tmp_path / "above/top"
    names = ["a.gif", "b.png", "raw/c.png", "x/raw/d.png", "x/y/e.gif"]
    for file in names:
        (top / file).parent.mkdir(parents=True, exist_ok=True)
        (top / file).write_bytes(b"")
    patterns = {
        **{"*.gif": "ae", "*.{gif,png}": "abcde", "raw/": "cd", "x/raw": "d", "./top/raw": "c"},
        **{"x/*.gif": "", "x/**/*.gif": "e", "[!a].???": "bcde", "above/**": "", f"{top}/raw": "c"},
    }
    with Client(server.address) as client:
        for pattern, left_out in patterns.items():
            # An empty file fails, which shows that it was taken, and costs no encoding.
            taken = {f.id for f in client.add(top, id_prefix="", exclude=[pattern]).failures}
            assert "".join(file[-5] for file in names if file not in taken) == left_out, pattern
        with pytest.raises(ValueError, match="not a glob"):
            client.add(top, exclude=["[a"])


def test_add_sends_only_what_changed_and_keeps_its_attributes(client, tmp_path):
    for seed in range(2):
        drawing(seed).save(tmp_path / f"{seed}.png")
    client.add(tmp_path, id_prefix="")
    before = client.get(["0.png"])["0.png"]
    client.set_attributes({"0.png": before.attributes | {"shop": "a"}})
    drawing(2).save(tmp_path / "0.png")
    report = client.add(tmp_path, id_prefix="")
    after = client.get(["0.png"])["0.png"]
    assert (report.stored, report.unchanged) == (1, 1)
    assert after.code != before.code and after.attributes["shop"] == "a"


def test_add_refuses_a_missing_path_and_two_files_with_one_id(client, tmp_path):
    with pytest.raises(FileNotFoundError):
        client.add(tmp_path / "missing")
    for shop in "ab":
        (tmp_path / shop).mkdir()
        drawing(0).save(tmp_path / shop / "same.png")
    with pytest.raises(ValueError, match="same id"):
        client.add(tmp_path / "a", tmp_path / "b", id_prefix="")
