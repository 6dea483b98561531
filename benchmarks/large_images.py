"""Write a YOLO dataset of large images with small objects, by joining another's images 4×4.

python -m benchmarks.large_images DATASET FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from yolov1_jax import load_dataset
from yolov1_jax.data.images import read_square

_PER_SIDE, _LARGEST_CELL = 4, 640


def write(source: str, folder: Path) -> None:
    dataset = load_dataset(source)
    side = min(max(max(r.width, r.height) for r in dataset.splits["train"]), _LARGEST_CELL)
    for split, records in dataset.splits.items():
        (folder / split).mkdir(parents=True)
        for start in range(0, len(records), _PER_SIDE**2):
            canvas, rows = Image.new("RGB", (_PER_SIDE * side,) * 2, "grey"), []
            for place, record in enumerate(records[start : start + _PER_SIDE**2]):
                corner = np.array(divmod(place, _PER_SIDE))
                pixels = Image.fromarray(read_square(record.image, side)[0])
                canvas.paste(pixels, tuple((corner * side).tolist()))
                for label, box in zip(record.labels, record.boxes, strict=True):
                    low, high = (box.reshape(2, 2) + corner) / _PER_SIDE
                    rows.append(" ".join(map(str, [label, *(low + high) / 2, *high - low])) + "\n")
            canvas.save(folder / split / f"{split}{start}.jpg", quality=95)
            (folder / split / f"{split}{start}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("\n".join(dataset.classes))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
