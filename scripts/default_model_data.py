"""Makes the default model's training set: photos and portraits, with grey, dark, flat, drawn, written and pasted ones.

python scripts/default_model_data.py PHOTOS PORTRAITS datasets/default_model
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 256
FINE = 4  # drawings are made this much larger and reduced, which smooths their edges
FONTS = (
    *(f"DejaVu{face}" for face in ("Sans", "Sans-Bold", "Sans-Oblique", "SansMono", "Serif", "Serif-Bold")),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
)
WORDS = re.findall(r"[A-Za-z0-9][A-Za-z0-9.,:()]{0,11}", " ".join(topics.values()))
random = np.random.default_rng(0)


def colour(low: int = 0, high: int = 255) -> tuple[int, ...]:
    """Grey half of the time, and often at the very end of the range."""
    values = random.integers(low - 30, high + 31, 3).clip(low, high)
    return tuple(values.tolist()) if random.random() < 0.5 else (int(values[0]),) * 3


def tiles(photo: Image.Image, count: int) -> Iterator[Image.Image]:
    for _ in range(count):
        left, top = (int(random.integers(side - SIDE + 1)) for side in photo.size)
        yield photo.crop((left, top, left + SIDE, top + SIDE))


def busy_tiles(photo: Image.Image) -> list[Image.Image]:
    """From the photo at three sizes. Of two tiles, the one with more detail is kept."""
    found = []
    for share in (1, 0.75, 0.5):
        size = (round(photo.width * share), round(photo.height * share))
        if min(size) >= SIDE:
            smaller = photo.resize(size, Image.Resampling.LANCZOS)
            for _ in range(round((size[0] * size[1] / SIDE**2) ** 0.8)):
                found.append(max(tiles(smaller, 2), key=lambda tile: np.diff(np.asarray(tile, float), axis=0).std()))
    return found


def darkened(tile: Image.Image) -> Image.Image:
    gain, gamma = random.uniform(0.15, 0.6), random.uniform(1, 1.6)
    return tile.point(lambda level: round(255 * gain * (level / 255) ** gamma))


def flat() -> Image.Image:
    """One colour, or a ramp between two."""
    first = np.array(colour())
    last = first if random.random() < 0.7 else np.array(colour())
    ramp = np.linspace(first, last, SIDE).round().astype(np.uint8)
    return Image.fromarray(np.tile(ramp, (SIDE, 1, 1)))


def page(ground: Image.Image | None) -> Image.Image:
    paper, ink = colour(170, 255), colour(0, 90)
    if random.random() < 0.25:
        paper, ink = ink, paper
    sheet = Image.new("RGB", (SIDE, SIDE), paper) if ground is None else ground.copy()
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{random.choice(FONTS)}.ttf")
    size = round(np.exp(random.uniform(np.log(20), np.log(72))))
    for top in range(-size // 2, SIDE, round(size * random.uniform(1.1, 1.5))):
        line = " ".join(WORDS[index] for index in random.integers(len(WORDS), size=12))
        line = line.upper() if random.random() < 0.15 else line
        ImageDraw.Draw(sheet).text((-random.integers(size), top), line, ink, ImageFont.truetype(path, size))
    return sheet.rotate(random.normal(0, 3), Image.Resampling.BICUBIC, fillcolor=paper) if ground is None else sheet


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


def surface(photo: Image.Image) -> Image.Image:
    """The photo as it is or dyed, and now and then behind slats."""
    values = np.asarray(photo, np.float32)
    if random.random() < 0.6:
        mean = values.mean((0, 1))
        dye = mean + random.uniform(0.3, 1) * (colour() - mean) + random.normal(0, 20, 3)
        values = dye + random.uniform(0, 0.6) * (values - mean)
    if random.random() < 0.2:
        angle = (
            random.uniform(0, np.pi) if random.random() < 0.5 else random.normal(random.integers(2) * np.pi / 2, 0.1)
        )
        rows, columns = np.mgrid[:SIDE, :SIDE]
        period = np.exp(random.uniform(np.log(9), np.log(32)))
        along = np.cos(angle) * rows + np.sin(angle) * columns
        slats = (abs(along % period - period / 2) - random.uniform(0.05, 0.4) * period).clip(0, 1)[..., None]
        values = values * (1 - random.uniform(0.25, 0.85) * (slats if random.random() < 0.5 else 1 - slats))
    return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))


def collage(any_photo: Callable[[], Image.Image]) -> Image.Image:
    """Pieces of photos on top of each other. A photo has few sharp edges between two colours, and this has many."""
    sheet = any_photo().copy()
    for spread in sorted(random.uniform(0.04, 0.4, random.integers(8, 40)), reverse=True):
        mask, points = Image.new("L", (FINE * SIDE,) * 2), outline(spread * FINE * SIDE)
        if random.random() < 0.7:
            ImageDraw.Draw(mask).polygon(points, 255)
        else:
            ImageDraw.Draw(mask).line(points, 255, round(FINE * np.exp(random.uniform(0.3, 2.5))), "curve")
        sheet.paste(surface(any_photo()), mask=mask.resize(sheet.size, Image.Resampling.BICUBIC))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "portraits", "target"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    photos = [tile for path in sorted(args.photos.iterdir()) for tile in busy_tiles(Image.open(path).convert("RGB"))]

    def any_photo() -> Image.Image:
        return photos[random.integers(len(photos))]

    # Every ninth portrait is held out, as for the face models.
    portraits = [path for index, path in enumerate(sorted(args.portraits.iterdir())) if index % 9]
    kinds = {
        "photo": photos,
        "portrait": [Image.open(path).convert("RGB") for path in portraits[::3]],
        "grey": [any_photo().convert("L") for _ in range(120)],
        "dark": [darkened(any_photo()) for _ in range(120)],
        "text": [page(any_photo() if index % 6 == 0 else None) for index in range(720)],
        "drawing": [drawing() for _ in range(100)],
        "flat": [flat() for _ in range(250)],
        "collage": [collage(any_photo) for _ in range(1500)],
    }
    args.target.mkdir(parents=True)
    for kind, pictures in kinds.items():
        for index, picture in enumerate(pictures):
            picture.save(args.target / f"{kind}_{index:04}.png", compress_level=1)
        print(f"{len(pictures)} of kind {kind}")


if __name__ == "__main__":
    main()
