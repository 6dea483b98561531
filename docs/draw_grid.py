"""Draw docs/grid.png: a generated image, its grid, and one cell's target."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from yolov1_jax import Grid, encode_targets
from yolov1_jax.data.images import read_square
from yolov1_jax.data.shapes import generate_shapes

grid, dataset = Grid(), generate_shapes()
record = next(record for record in dataset.splits["val"] if len(set(record.labels)) == 3)
targets = encode_targets(record.boxes, record.labels, grid)
cells = grid.split(targets)
held = np.argwhere(cells.confidences[..., 0] > 0)

figure = Figure(figsize=(10, 3.8), layout="constrained")
image, channels = figure.subplots(1, 2, width_ratios=(1, 1.7))
image.imshow(read_square(record.image, 448)[0], extent=(0, grid.size, grid.size, 0))
image.grid(color="white", alpha=0.4)
image.set(xlabel="column", ylabel="row", title="An object belongs to its centre's cell")
for row, column in held:
    left, top, right, bottom = grid.cell_boxes(cells)[row, column, 0] * grid.size + np.tile(
        (column, row), 2
    )
    image.add_patch(Rectangle((column, row), 1, 1, color="red", alpha=0.45))
    image.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="white"))
    image.plot((left + right) / 2, (top + bottom) / 2, "k.")

row, column = held[0]
for label, places in {"box 1": range(5), "box 2": range(5, 10), "classes": range(10, 30)}.items():
    channels.bar(places, np.asarray(targets)[row, column, places], label=label)
channels.set_xticks(range(30), [*"xywhc", *"xywhc", *map(str, range(grid.classes))], size=7)
channels.set_title(f"The target at row {row}, column {column} (c is the confidence)")
channels.legend()
figure.savefig(Path(__file__).with_name("grid.png"), dpi=90)
