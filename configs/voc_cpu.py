"""A small head on the cached features of a frozen DINOv2. It makes the bundled `voc` model."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer


def get_config() -> Config:
    return Config(
        data="tfds:voc",
        train_split="trainval",
        train_on_difficult=True,
        epochs=15,
        batch_size=16,
        image_size=392,
        backbone=Backbone("dinov2_small", frozen=True, stages=2),
        cached_views=3,
        head=Head("conv", width=256, depth=3),
        grid=Grid(size=14, boxes=1, neighbours=1.5),
        loss=Loss(no_object=1, classes=0.7, boxes="iou", scores="cross_entropy"),
        augment=Augment(zoom=1.4, mosaic=0.5, min_visible=0.25),
        optimizer=Optimizer(learning_rate=1.5e-3, warmup_epochs=0.5, clip_norm=10),
        head_only_file=True,
    )
