"""Pillow as an independent writer and reader of picture files.

pillow.py write PICTURE PROFILES OUT   saves one picture in many ways
pillow.py read FOLDER OUT              saves what each file shows, at 224x224, as raw RGB
"""

import io
import sys
from pathlib import Path
from typing import Any

import pillow_heif
from PIL import Image, ImageChops, ImageCms, ImageOps

SRGB = ImageCms.createProfile("sRGB")
WITH_METADATA = ("jpg", "png", "webp", "tiff", "avif", "heic")
ORIENTATION = 0x0112
# What stores an upright picture so that each Exif orientation turns it back.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def convert(picture: Image.Image, source: Any, target: Any, mode: str) -> Image.Image:
    converted = ImageCms.profileToProfile(picture, source, target, outputMode=mode)
    assert converted is not None
    return converted


def with_one_ipma(file: bytes) -> bytes:
    """Early AVIF writers split the table of properties in two boxes, which Pillow refuses."""
    if file[8:12] != b"avif" or file.count(b"ipma") != 2:
        return file
    starts = [file.index(b"ipma") - 4, file.rindex(b"ipma") - 4]
    one, two = (file[at : at + int.from_bytes(file[at : at + 4])] for at in starts)
    count = int.from_bytes(one[12:16]) + int.from_bytes(two[12:16])
    joined = len(one + two).to_bytes(4) + one[4:12] + count.to_bytes(4) + one[16:] + two[16:]
    return file.replace(one + two, joined + bytes(16))


def as_seen(path: Path) -> Image.Image:
    file = path.read_bytes()
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(with_one_ipma(file))))
    icc = picture.info.get("icc_profile")
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit greys, and loses their transparent level.
        words = picture.convert("I")
        hidden = picture.info.get("transparency")
        opacity = words.point([255 * (v != hidden) for v in range(65536)], "L")
        picture = words.point([round(v / 257) for v in range(65536)], "L")
        picture.putalpha(opacity)
    elif file.startswith(b"\x89PNG") and picture.mode == "L" and "transparency" in picture.info:
        # Before 13.1, Pillow scales greys of 2 and 4 bits, but not their transparent level.
        level = file[file.index(b"tRNS") + 5]
        picture.info["transparency"] = level * 255 // (2 ** file[24] - 1)
    opacity = picture.convert("RGBA").getchannel("A")
    if icc:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        mode = {"GRAY": "L", "CMYK": "CMYK"}.get(profile.profile.xcolor_space, "RGB")
        picture = convert(picture.convert(mode), profile, SRGB, "RGB")
    ground = Image.new("RGB", picture.size, (128, 128, 128))
    return Image.composite(picture.convert("RGBA").convert("RGB"), ground, opacity)


def read(folder: Path, out: Path) -> None:
    for path in sorted(folder.rglob("*")):
        try:
            picture = as_seen(path).resize((224, 224), Image.Resampling.BICUBIC)
        except OSError:
            continue
        target = out / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(picture.tobytes())


def ycck(picture: Image.Image) -> bytes:
    """Pillow cannot write YCCK, so it writes the right samples as CMYK, and the label is changed."""
    *inks, black = picture.convert("CMYK").split()
    samples = ImageChops.invert(Image.merge("RGB", inks).convert("YCbCr")).split()
    buffer = io.BytesIO()
    Image.merge("CMYK", [*samples, black]).save(buffer, "JPEG", quality=95)
    file = bytearray(buffer.getvalue())
    file[file.index(b"Adobe") + 11] = 2
    return bytes(file)


def write(source: Path, profiles: Path, out: Path) -> None:
    picture = Image.open(source).convert("RGB")

    def save(name: str, variant: Image.Image = picture, **options: Any) -> None:
        if name.endswith((".jpg", ".webp", ".avif", ".heic")):
            options.setdefault("quality", 95)
        if name.endswith(".avif"):
            options["speed"] = 10
        if name.endswith(".heic"):
            options["enc_params"] = {"preset": "ultrafast"}
        variant.save(out / name, **options)

    for extension in ("png", "bmp", "ppm", "tiff"):
        save(f"lossless.{extension}")
    save("lossless.webp", lossless=True, quality=0, method=0)
    save("lossless-alpha.png", picture.convert("RGBA"))
    save("lossless-cmyk.tiff", picture.convert("CMYK"))
    for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits"):
        save(f"lossless-{compression}.tiff", compression=compression)

    for subsampling in ("4:4:4", "4:2:2", "4:2:0"):
        save(f"jpeg-{subsampling.replace(':', '')}.jpg", subsampling=subsampling)
    save("jpeg-progressive.jpg", progressive=True)
    save("jpeg-restarts.jpg", restart_marker_blocks=7, optimize=True)
    save("jpeg-rgb.jpg", keep_rgb=True)
    save("jpeg-cmyk.jpg", picture.convert("CMYK"))
    (out / "jpeg-ycck.jpg").write_bytes(ycck(picture))
    save("jpeg-rgb.tiff", compression="jpeg", quality=95)
    save("jpeg-ycbcr.tiff", picture.convert("YCbCr"), compression="jpeg", quality=95)

    other = ImageChops.invert(picture)
    for extension in ("webp", "avif", "heic"):
        save(f"lossy.{extension}")
    save("lossy-animated.webp", save_all=True, append_images=[other], method=0)
    save("lossy-animated.avif", save_all=True, append_images=[other])
    save("lossy-limited.avif", range="limited", subsampling="4:2:2")
    save("lossy-alpha.heic", picture.convert("RGBA"), chroma=444)
    save("lossy-tiled.heic", tile_size=256)
    save("lossless-animated.png", save_all=True, append_images=[other])

    palette = picture.quantize(dither=Image.Dither.NONE)
    for extension in ("gif", "png", "bmp", "tiff"):
        save(f"palette.{extension}", palette)
    save("palette-animated.gif", palette, save_all=True, append_images=[other])

    for extension in ("jpg", "png", "pgm", "tiff", "heic"):
        save(f"grey.{extension}", picture.convert("L"))
    save("grey-limited.avif", picture.convert("L"), range="limited", subsampling="4:0:0")
    save("grey-alpha.tiff", picture.convert("LA"))
    save("grey-progressive.jpg", picture.convert("L"), progressive=True)

    for orientation, turn in STORED.items():
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        for extension in WITH_METADATA:
            name = f"turned-{orientation}.{extension}"
            save(name, picture.transpose(turn), exif=exif.tobytes())

    for path in profiles.glob("*.icc"):
        converted = convert(picture, SRGB, str(path), "RGB")
        for extension in WITH_METADATA:
            save(f"profile-{path.stem}.{extension}", converted, icc_profile=path.read_bytes())


if __name__ == "__main__":
    pillow_heif.register_heif_opener()
    paths = [Path(argument) for argument in sys.argv[2:]]
    if sys.argv[1] == "write":
        write(*paths)
    else:
        read(*paths)
