"""Fast YOLO's convolutions from scratch on a small dataset: a model to try int8 on."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer


def get_config() -> Config:
    return Config(
        epochs=80,
        batch_size=8,
        eval_every=20,
        backbone=Backbone("fast", weights="none"),
        # A dense head would need far more images.
        head=Head("conv", width=128, depth=0),
        grid=Grid(class_per_box=True),
        loss=Loss(no_object=1, boxes="iou", scores="cross_entropy"),
        augment=Augment(min_visible=0.25),
        optimizer=Optimizer(learning_rate=1e-3, clip_norm=10),
    )
