"""The ways in which a copy of a photo is edited. Each takes and returns an RGB picture."""

import functools
import io
import itertools
import math
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import (
    Image,
    ImageChops,
    ImageDraw,
    ImageEnhance,
    ImageFilter,
    ImageFont,
    ImageOps,
    ImageStat,
)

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


def colour(chance: random.Random) -> tuple[int, int, int]:
    return chance.randrange(256), chance.randrange(256), chance.randrange(256)


def cut(picture: Image.Image, chance: random.Random) -> Image.Image:
    """40 to 70% of the area, anywhere in the picture, and not quite of its shape."""
    side, shape = math.sqrt(chance.uniform(0.4, 0.7)), chance.uniform(0.87, 1.15)
    width, height = int(picture.width * side * shape), int(picture.height * side / shape)
    left, top = chance.randint(0, picture.width - width), chance.randint(0, picture.height - height)
    return picture.crop((left, top, left + width, top + height))


def tilted(picture: Image.Image, chance: random.Random) -> Image.Image:
    """8 to 40 degrees either way, on a canvas that grows half of the time."""
    angle = chance.choice([-1, 1]) * chance.uniform(8, 40)
    return picture.rotate(angle, Image.Resampling.BICUBIC, expand=chance.random() < 0.5)


def turned(picture: Image.Image, chance: random.Random) -> Image.Image:
    return picture.rotate(chance.choice([90, 180, 270]), expand=True)


def bordered(picture: Image.Image, chance: random.Random) -> Image.Image:
    """5 to 25% more on each side, in black, white or a colour."""
    across, down = (int(side * chance.uniform(0.05, 0.25)) for side in picture.size)
    fill = chance.choice([(0, 0, 0), (255, 255, 255), colour(chance)])
    return ImageOps.expand(picture, (across, down), fill)


def words(chance: random.Random, count: int) -> str:
    known = "look what we saw today on the way home never again best trip ever so good".split()
    return " ".join(chance.choices(known, k=count))


def screenshot(picture: Image.Image, chance: random.Random) -> Image.Image:
    """A post on a phone's screen, between a name and some comments."""
    ground, ink = chance.choice([("white", "black"), ("#101418", "white")])
    screen, font = Image.new("RGB", (720, 1520), ground), ImageFont.load_default(28)
    post = ImageOps.contain(picture, (chance.choice([660, 720]), 900))
    top = chance.randint(220, 420)
    screen.paste(post, ((720 - post.width) // 2, top))
    draw = ImageDraw.Draw(screen)
    draw.text((24, 14), f"{chance.randint(1, 12)}:{chance.randint(10, 59)}", ink, font)
    draw.rounded_rectangle((640, 18, 696, 42), 6, ink)
    draw.ellipse((24, top - 96, 96, top - 24), colour(chance))
    draw.text((116, top - 76), words(chance, 2), ink, font)
    for line in range(top + post.height + 30, 1380, 70):
        draw.text((24, line), words(chance, chance.randint(3, 9)), ink, font)
    for left in range(50, 720, 144):
        draw.rounded_rectangle((left, 1440, left + 44, 1484), 10, outline=ink, width=4)
    return screen


def inset(picture: Image.Image, chance: random.Random, backdrop: Image.Image) -> Image.Image:
    """Within 50 to 70% of each side of another photo."""
    host, share = backdrop.copy(), chance.uniform(0.5, 0.7)
    small = ImageOps.contain(picture, (int(host.width * share), int(host.height * share)))
    left, top = (
        chance.randint(0, room - side) for room, side in zip(host.size, small.size, strict=True)
    )
    host.paste(small, (left, top))
    return host


def skewed(picture: Image.Image, chance: random.Random) -> Image.Image:
    """In perspective: each corner moves inwards by up to 15% of each side."""
    equations, targets = [], []
    for right, low in itertools.product((0, 1), repeat=2):
        u, v = right * picture.width, low * picture.height
        x = abs(right - chance.uniform(0, 0.15)) * picture.width
        y = abs(low - chance.uniform(0, 0.15)) * picture.height
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        targets += [u, v]
    terms = np.linalg.solve(np.array(equations), np.array(targets)).tolist()
    return picture.transform(
        picture.size, Image.Transform.PERSPECTIVE, terms, Image.Resampling.BICUBIC
    )


def filtered(picture: Image.Image, chance: random.Random) -> Image.Image:
    """Other saturation, contrast and brightness, and a tint."""
    picture = ImageEnhance.Color(picture).enhance(chance.choice([0, 0.4, 1.6, 2]))
    picture = ImageEnhance.Contrast(picture).enhance(chance.uniform(0.6, 1.5))
    picture = ImageEnhance.Brightness(picture).enhance(chance.uniform(0.7, 1.3))
    return Image.blend(picture, Image.new("RGB", picture.size, colour(chance)), 0.2)


def degraded(picture: Image.Image, chance: random.Random) -> Image.Image:
    """Blurred by 0.2 to 0.5% of the long side, then JPEG at quality 10 to 25."""
    blur = ImageFilter.GaussianBlur(max(picture.size) * chance.uniform(0.002, 0.005))
    return Image.open(io.BytesIO(jpeg(picture.filter(blur), chance.randint(10, 25))))


def stickered(picture: Image.Image, chance: random.Random) -> Image.Image:
    """Three smileys, each 15 to 30% of the short side across, and two lines of large text."""
    copy, (width, height) = picture.copy(), picture.size
    draw = ImageDraw.Draw(copy)
    for _ in range(3):
        x, y = chance.uniform(0.1, 0.9) * width, chance.uniform(0.1, 0.9) * height
        radius = min(width, height) * chance.uniform(0.075, 0.15)
        draw.circle((x, y), radius, colour(chance), "black", 2)
        draw.text((x, y), ":)", "black", ImageFont.load_default(radius), anchor="mm")
    font = ImageFont.load_default(height / 9)
    for y in (0.1 * height, 0.9 * height):
        text = words(chance, 3).upper()
        draw.text((width / 2, y), text, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return copy


def reposts(backdrops: list[Path]) -> dict[str, Edit]:
    """Eleven ways in which photos are reposted. An inset lies in one of `backdrops`."""

    def in_another(picture: Image.Image, chance: random.Random) -> Image.Image:
        return inset(picture, chance, Image.open(chance.choice(backdrops)).convert("RGB"))

    def all_three(picture: Image.Image, chance: random.Random) -> Image.Image:
        return ImageOps.mirror(filtered(cut(picture, chance), chance))

    return {
        "crop": cut,
        "rotation": tilted,
        "quarter turns": turned,
        "border": bordered,
        "screenshot": screenshot,
        "inset": in_another,
        "perspective": skewed,
        "colour filter": filtered,
        "blur and JPEG": degraded,
        "stickers and text": stickered,
        "mirrored filtered crop": all_three,
    }
