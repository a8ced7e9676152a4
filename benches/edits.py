"""The ways in which a copy of a photo is edited. Each takes and returns an RGB picture."""

import functools
import io
import math
import random
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps, ImageStat

Edit = Callable[[Image.Image, random.Random], Image.Image]

# In Flowers-17, a photo's nearest neighbour is either under 6 levels away or over 25.
TWIN_LEVELS = 10


@functools.cache
def shrunk(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB").resize((32, 32), Image.Resampling.BOX)


def are_twins(one: Path, other: Path) -> bool:
    """Whether two files hold the same photo, judged by their pixels and not by any model."""
    difference = ImageChops.difference(shrunk(one), shrunk(other))
    return math.hypot(*ImageStat.Stat(difference).rms) / math.sqrt(3) < TWIN_LEVELS


def jpeg(picture: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    return file.getvalue()


def halved(picture: Image.Image, _: random.Random) -> Image.Image:
    """Half of each side, then JPEG at quality 50."""
    return Image.open(io.BytesIO(jpeg(picture.reduce(2), 50)))


def cropped(picture: Image.Image, chance: random.Random) -> Image.Image:
    """80% of each side, anywhere in the picture."""
    width, height = picture.width * 4 // 5, picture.height * 4 // 5
    left, top = chance.randint(0, picture.width - width), chance.randint(0, picture.height - height)
    return picture.crop((left, top, left + width, top + height))


def rotated(picture: Image.Image, chance: random.Random) -> Image.Image:
    """5 to 15 degrees either way, leaving black corners."""
    return picture.rotate(chance.choice([-1, 1]) * chance.uniform(5, 15), Image.Resampling.BICUBIC)


def captioned(picture: Image.Image, _: random.Random) -> Image.Image:
    """White text on a black band over the lowest sixth."""
    copy, band = picture.copy(), picture.height // 6
    draw = ImageDraw.Draw(copy)
    draw.rectangle((0, copy.height - band, copy.width, copy.height), "black")
    centre = copy.width / 2, copy.height - band / 2
    draw.text(centre, "Seen on my walk", "white", ImageFont.load_default(band * 0.6), anchor="mm")
    return copy


EDITS: dict[str, Edit] = {
    "halved": halved,
    "cropped": cropped,
    "mirrored": lambda picture, _: ImageOps.mirror(picture),
    "rotated": rotated,
    "quarter-turned": lambda picture, _: picture.transpose(Image.Transpose.ROTATE_90),
    "grey": lambda picture, _: ImageOps.grayscale(picture).convert("RGB"),
    "captioned": captioned,
}
