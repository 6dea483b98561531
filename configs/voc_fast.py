"""The real-time recipe: a small network that also learns from `voc`. It makes `voc_fast`."""

from yolov1_jax.config import Augment, Backbone, Config, Grid, Head, Loss, Optimizer, Teacher


def get_config() -> Config:
    return Config(
        data="tfds:voc",
        train_split="trainval",
        train_on_difficult=True,
        epochs=42,
        batch_size=16,
        image_size=288,
        backbone=Backbone("mobilenetv4_small", frozen_stem=True, stages=2),
        head=Head("conv", width=96, depth=3, separable=True),
        grid=Grid(size=18, boxes=1, neighbours=1.5),
        loss=Loss(no_object=1, classes=0.7, boxes="iou", scores="cross_entropy"),
        augment=Augment(zoom=1.4, mosaic=0.25, min_visible=0.25),
        optimizer=Optimizer("muon", learning_rate=3e-3, backbone_factor=0.2, clip_norm=100),
        teacher=Teacher("voc"),
    )
