"""Makes the default model's training set: photos and portraits, with grey, dark, flat, drawn, written and pasted ones.

python scripts/default_model_data.py PHOTOS PORTRAITS datasets/default_model
"""

import argparse
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import cv2
import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font, LoadFlags
from matplotlib.path import Path as Outline
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIDE = 320
SCREEN_SIDE = 160  # the recipe's crop_size, so that the letters keep their place on the input's pixels
COUNTS = {"photo": 4000, "portrait": 261, "grey": 150, "dark": 150}
COUNTS |= {"text": 700, "drawing": 120, "flat": 120, "collage": 1300, "screen": 1200}
FINE = 4  # drawings are made this much larger and reduced, which smooths their edges
FONTS = (
    *(f"DejaVu{face}" for face in ("Sans", "Sans-Bold", "Sans-Oblique", "SansMono", "Serif", "Serif-Bold")),
    *("DejaVuSans", "STIXGeneral", "cmss10"),  # again: most small text is upright and light
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
)
HINTINGS = (LoadFlags.DEFAULT, LoadFlags.FORCE_AUTOHINT, LoadFlags.FORCE_AUTOHINT | LoadFlags.TARGET_LIGHT)
WORDS = re.findall(r"[A-Za-z0-9][A-Za-z0-9.,:()]{0,11}", " ".join(topics.values()))
random = np.random.default_rng(0)


def colour(low: int = 0, high: int = 255) -> tuple[int, ...]:
    """Grey half of the time, and often at the very end of the range."""
    values = random.integers(low - 30, high + 31, 3).clip(low, high)
    return tuple(values.tolist()) if random.random() < 0.5 else (int(values[0]),) * 3


@cache
def photo(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


@cache
def chances(folder: Path) -> tuple[list[Path], np.ndarray]:
    """A large photo is drawn more often, though less than by its area."""
    paths = sorted(folder.iterdir())
    weights = np.array([np.prod(Image.open(path).size) ** 0.8 for path in paths])
    return paths, weights / weights.sum()


def tile(folder: Path) -> Image.Image:
    """From any photo, half of the time reduced by up to 2. Of two tiles, the one with more detail is kept."""
    paths, shares = chances(folder)
    source = photo(random.choice(paths, p=shares))
    side = SIDE if random.random() < 0.5 else round(random.uniform(1.2 * SIDE, min(2 * SIDE, *source.size)))
    corners = random.integers(np.subtract(source.size, side) + 1, size=(2, 2)).tolist()
    found = (source.crop((x, y, x + side, y + side)).resize((SIDE, SIDE), Image.Resampling.LANCZOS) for x, y in corners)
    return max(found, key=lambda one: np.diff(np.asarray(one, np.float32), axis=0).std())


def darkened(picture: Image.Image) -> Image.Image:
    gain, gamma = random.uniform(0.15, 0.6), random.uniform(1, 1.6)
    return picture.point(lambda level: round(255 * gain * (level / 255) ** gamma))


def flat() -> Image.Image:
    """One colour, or a ramp between two."""
    first = np.array(colour())
    last = first if random.random() < 0.7 else np.array(colour())
    ramp = np.linspace(first, last, SIDE).round().astype(np.uint8)
    return Image.fromarray(np.tile(ramp, (SIDE, 1, 1)))


def paper_and_ink() -> tuple[tuple[int, ...], tuple[int, ...]]:
    light, dark = colour(170, 255), colour(0, 90)
    return (dark, light) if random.random() < 0.25 else (light, dark)


def any_font() -> str:
    return f"{matplotlib.get_data_path()}/fonts/ttf/{random.choice(FONTS)}.ttf"


def any_line() -> str:
    line = " ".join(WORDS[index] for index in random.integers(len(WORDS), size=12))
    return line.upper() if random.random() < 0.1 else line


def softened(sheet: Image.Image, size: int) -> Image.Image:
    """Most small text is out of focus. A model that learns to sharpen it draws wrong letters, which read worse."""
    soft = random.random() < (0.8 if size < 48 else 0.4)
    return sheet.filter(ImageFilter.GaussianBlur(random.uniform(0.8, 3.5))) if soft else sheet


def page(ground: Image.Image | None) -> Image.Image:
    """The fonts are wide, so most pages are narrowed. Half stand askew, as in scans."""
    (paper, ink), size = paper_and_ink(), round(np.exp(random.uniform(np.log(26), np.log(64))))
    letters = Image.new("L", (round(SIDE * random.uniform(0.95, 1.3)), SIDE))
    font = ImageFont.truetype(any_font(), size)
    for top in range(-size // 2, SIDE, round(size * random.uniform(1.05, 1.4))):
        ImageDraw.Draw(letters).text((-random.integers(size), top), any_line(), 255, font)
    angle = random.normal(0, 3) if random.random() < 0.5 else 0
    letters = letters.resize((SIDE, SIDE), Image.Resampling.LANCZOS).rotate(angle, Image.Resampling.BICUBIC)
    sheet = Image.new("RGB", (SIDE, SIDE), paper) if ground is None else ground.copy()
    sheet.paste(ink, mask=letters)
    return softened(sheet, size)


def screen() -> Image.Image:
    """Text as a screen shows it at a quarter of this size: hinted, and at whole pixels, so that some letters touch."""
    (paper, ink), size = paper_and_ink(), int(random.choice([8, 9, 9, 10, 10, 11, 12, 14]))
    font = FT2Font(any_font())
    font.set_size(size, 72)
    hinting = HINTINGS[random.integers(len(HINTINGS))]
    narrowing = random.uniform(0.8, 1) if "DejaVu" in font.family_name else 1
    letters = np.zeros((FINE * SCREEN_SIDE,) * 2, np.uint8)
    for base in range(random.integers(size), SCREEN_SIDE // 4 + size, round(size * random.uniform(1.1, 1.4))):
        left = -random.integers(size)
        for letter in any_line():
            glyph = font.load_char(ord(letter), hinting)
            if letter != " ":
                points, codes = font.get_path()
                shapes = Outline((points * (narrowing, -1) + (left, base)) * 4 * FINE, codes).to_polygons()
                cv2.fillPoly(letters, [(shape - 0.5).round().astype(np.int32) for shape in shapes], (255,))
            left += round(glyph.linearHoriAdvance / 2**16 * narrowing + random.uniform(-0.4, 0.2))
    sheet = Image.new("RGB", (SCREEN_SIDE,) * 2, paper)
    sheet.paste(ink, mask=Image.fromarray(letters).reduce(FINE))
    return softened(sheet, 4 * size)


def outline(spread: float) -> list[float]:
    """Four points near each other on the fine sheet, or a curve along them."""
    corners = random.uniform(0, FINE * SIDE, 2) + random.normal(0, spread, (4, 2))
    t = np.linspace(0, 1, 60)[:, None]
    curve = sum(count * t**k * (1 - t) ** (3 - k) * corners[k] for k, count in enumerate((1, 3, 3, 1)))
    return np.ravel(curve if random.random() < 0.7 else corners).tolist()


def drawing() -> Image.Image:
    """Flat shapes with outlines, and strokes."""
    side = FINE * SIDE
    sheet = Image.new("RGB", (side, side), colour(100, 255))
    pen = ImageDraw.Draw(sheet)
    for _ in range(random.integers(8, 40)):
        points = outline(side * random.uniform(0.05, 0.3))
        if random.random() < 0.5:
            pen.polygon(points, colour())
        if random.random() < 0.8:
            pen.line(points, colour(0, 110), round(FINE * random.uniform(1, 6)), "curve")
    return sheet.resize((SIDE, SIDE), Image.Resampling.LANCZOS)


def surface(picture: Image.Image) -> Image.Image:
    """As it is or dyed, and now and then behind slats."""
    values = np.asarray(picture, np.float32)
    if random.random() < 0.6:
        mean = values.mean((0, 1))
        dye = mean + random.uniform(0.3, 1) * (colour() - mean) + random.normal(0, 20, 3)
        values = dye + random.uniform(0, 0.6) * (values - mean)
    if random.random() < 0.2:
        angle = (
            random.uniform(0, np.pi) if random.random() < 0.5 else random.normal(random.integers(2) * np.pi / 2, 0.1)
        )
        rows, columns = np.ogrid[: picture.height, : picture.width]
        period = np.exp(random.uniform(np.log(9), np.log(32)))
        along = np.cos(angle) * rows + np.sin(angle) * columns
        slats = (abs(along % period - period / 2) - random.uniform(0.05, 0.4) * period).clip(0, 1)[..., None]
        values = values * (1 - random.uniform(0.25, 0.85) * (slats if random.random() < 0.5 else 1 - slats))
    return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))


def collage(any_photo: Callable[[], Image.Image]) -> Image.Image:
    """Pieces of photos on top of each other. A photo has few sharp edges between two colours, and this has many."""
    sheet, photos = any_photo(), [any_photo() for _ in range(6)]
    for spread in sorted(random.uniform(0.04, 0.4, random.integers(8, 40)), reverse=True):
        mask, points = Image.new("L", (FINE * SIDE,) * 2), outline(spread * FINE * SIDE)
        if random.random() < 0.7:
            ImageDraw.Draw(mask).polygon(points, 255)
        else:
            ImageDraw.Draw(mask).line(points, 255, round(FINE * np.exp(random.uniform(0.3, 2.5))), "curve")
        mask = mask.reduce(2).resize(sheet.size, Image.Resampling.BICUBIC)
        if box := mask.getbbox():
            sheet.paste(surface(photos[random.integers(len(photos))].crop(box)), box, mask.crop(box))
    return sheet


def make(args: argparse.Namespace, kind: str, index: int) -> None:
    global random
    random = np.random.default_rng([list(COUNTS).index(kind), index])
    any_photo = partial(tile, args.photos)
    makers = {
        "photo": any_photo,
        # Every ninth portrait is held out, as for the face models.
        "portrait": lambda: photo(
            [path for n, path in enumerate(sorted(args.portraits.iterdir())) if n % 9][3 * index]
        ),
        "grey": lambda: any_photo().convert("L"),
        "dark": lambda: darkened(any_photo()),
        "text": lambda: page(any_photo() if index % 6 == 0 else None),
        "screen": screen,
        "drawing": drawing,
        "flat": flat,
        "collage": lambda: collage(any_photo),
    }
    makers[kind]().save(args.target / f"{kind}_{index:04}.png", compress_level=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "portraits", "target"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.target.mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        for kind, count in COUNTS.items():
            list(pool.map(partial(make, args, kind), range(count), chunksize=8))
            print(f"{count} of kind {kind}")


if __name__ == "__main__":
    main()
