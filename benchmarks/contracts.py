"""Write a YOLO dataset of generated contract pages, to try thin objects whose place matters.

Headers and footers look alike, and so do the two parties' signatures: only their side of the
page tells them apart. Mirroring or tiling the pages would mix them up.

python -m benchmarks.contracts FOLDER
"""

import string
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CLASSES = ("header", "footer", "left signature", "right signature")
_PAGES = {"train": 120, "val": 30, "test": 50}
_WIDTH, _HEIGHT = 827, 1169


def _page(rng: np.random.Generator) -> tuple[Image.Image, list[str]]:
    page = Image.new("L", (_WIDTH, _HEIGHT), int(rng.integers(225, 256)))
    draw, rows = ImageDraw.Draw(page), []
    margin, size = int(rng.integers(50, 110)), int(rng.integers(12, 17))

    def line(left: float, top: float, width: float, size: int) -> tuple[float, ...]:
        font, text = ImageFont.load_default(size), ""
        while font.getlength(text) < width - 4 * size:
            text += "".join(rng.choice(list(string.ascii_lowercase), rng.integers(2, 9))) + " "
        draw.text((left, top), text.strip(), int(rng.integers(70)), font)
        return draw.textbbox((left, top), text.strip(), font)

    def label(name: str, box: tuple[float, ...]) -> None:
        x0, y0, x1, y1 = (np.array(box) + np.array([-4, -4, 4, 4])) / ([_WIDTH, _HEIGHT] * 2)
        rows.append(f"{CLASSES.index(name)} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n")

    text_width = _WIDTH - 2 * margin
    for name, top in (("header", rng.uniform(25, 70)), ("footer", rng.uniform(1075, 1125))):
        if rng.random() < 0.85:
            width = text_width * rng.uniform(0.45, 1)
            label(name, line(margin + rng.uniform(0, text_width - width), top, width, size))
    end = rng.uniform(650, 900)
    for top in np.arange(rng.uniform(130, 170), end, 1.6 * size):
        if rng.random() < 0.85:
            line(margin, top, text_width * min(rng.uniform(0.4, 3), 1), size)
    for name, left in (("left signature", margin + 20), ("right signature", _WIDTH - margin - 220)):
        if rng.random() < 0.6:
            points = np.column_stack([np.linspace(0, 190, 24), np.zeros(24)]) + rng.uniform(
                0, (25, 55), (24, 2)
            )
            points += (left, end + rng.uniform(40, 90))
            draw.line(points.ravel().tolist(), 40, 2)
            label(name, (*points.min(axis=0), *points.max(axis=0)))
    return page, rows


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, count in _PAGES.items():
        (folder / split).mkdir(parents=True)
        for index in range(count):
            page, rows = _page(rng)
            page.save(folder / split / f"{split}{index}.jpg", quality=80)
            (folder / split / f"{split}{index}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("\n".join(CLASSES))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
