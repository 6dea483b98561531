"""`voc_cpu`, with the dense head and the paper's 7×7×30 output. The two share cached features."""

import dataclasses

from yolov1_jax.config import Config, Grid, Head
from yolov1_jax.configs import voc_cpu


def get_config() -> Config:
    base = voc_cpu.get_config()
    return dataclasses.replace(
        base,
        head=Head("dense_projection", width=256, depth=3, hidden=0),
        grid=Grid(neighbours=1.5),
        loss=dataclasses.replace(base.loss, classes=1.4, responsible="all"),
    )
