"""The start of the real-time recipe for your own data. `train --data PATH --fast` sizes it."""

import dataclasses

from yolov1_jax.config import Config, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("voc_fast", **{"grid.neighbours": 1.0}),
        train_split="train",
        train_on_difficult=False,
        batch_size=8,
        init_from="voc_fast",
        augment=load_config("custom").augment,
    )
