"""Write a YOLO dataset of generated 12-megapixel images with a few marks of 40 to 80 pixels.

python -m benchmarks.logos FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.inputs import photo

CLASSES = ("K", "S", "W")
_IMAGES = {"train": 24, "val": 6, "test": 10}
_SIZE, _MARKS = np.array([4032, 3024]), 8


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, count in _IMAGES.items():
        (folder / split).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(photo(rng, *_SIZE // 2)).resize(tuple(_SIZE))
            draw, rows = ImageDraw.Draw(image), []
            for label in rng.integers(len(CLASSES), size=_MARKS):
                side = int(rng.integers(40, 81))
                centre = rng.integers(side, _SIZE - side)
                draw.ellipse(
                    (*centre - side / 2, *centre + side / 2), tuple(rng.integers(160, size=3))
                )
                font = ImageFont.load_default(0.7 * side)
                draw.text(tuple(centre), CLASSES[label], "white", font, anchor="mm")
                rows.append(" ".join(map(str, [label, *centre / _SIZE, *side / _SIZE])) + "\n")
            image.save(folder / split / f"{split}{index}.jpg", quality=85)
            (folder / split / f"{split}{index}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("\n".join(CLASSES))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
