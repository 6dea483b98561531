"""Everything that decides what a run learns. docs/config.md describes each field."""

from dataclasses import dataclass
from typing import Literal

from yolov1_jax.augment import Augment
from yolov1_jax.errors import UserError, require_at_least, require_share
from yolov1_jax.forms import Precision
from yolov1_jax.grid import Grid
from yolov1_jax.loss import Loss


@dataclass(frozen=True)
class Backbone:
    name: str = "paper"
    # "default" for the backbone's usual pretraining, "none", a hub repository or a local file.
    weights: str = "default"
    frozen: bool = False
    stages: int = 1  # how many of its last feature maps the head reads

    def __post_init__(self) -> None:
        require_at_least(1, "backbone", stages=self.stages)


@dataclass(frozen=True)
class Head:
    # "dense_projection" adds a projection of each cell to the dense output.
    kind: Literal["dense", "dense_projection", "conv"] = "dense"
    width: int = 0  # channels of the convolutions on the grid; 0 for none
    depth: int = 0  # how many residual blocks those are
    local: int = 0  # channels of Darknet's locally connected layer; 0 for none
    hidden: int = 4096  # units of the hidden dense layer; 0 for none
    dropout: float = 0.5  # before the dense output
    channel_dropout: float = 0.0  # on the backbone's features

    def __post_init__(self) -> None:
        require_at_least(
            0, "head", width=self.width, depth=self.depth, local=self.local, hidden=self.hidden
        )
        require_share("head", below=1, dropout=self.dropout, channel_dropout=self.channel_dropout)
        if not self.width and (self.depth or self.kind != "dense"):
            raise UserError("head.width must be above 0, unless the head is dense and has no depth")


@dataclass(frozen=True)
class Optimizer:
    name: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 1e-3
    backbone_factor: float = 1.0  # the backbone's learning rate, relative to the head's
    # "steps" is the paper's: a tenth after 75/135 of the run, and a hundredth after 105/135.
    schedule: Literal["cosine", "steps"] = "cosine"
    warmup_epochs: float = 1.0  # from a tenth of the learning rate
    momentum: float = 0.9
    weight_decay: float = 0.05  # on kernels only
    clip_norm: float = 0.0  # of the gradient; 0 for no clipping
    average_decay: float = 0.999  # of the moving average of the weights

    def __post_init__(self) -> None:
        require_at_least(
            0,
            "optimizer",
            learning_rate=self.learning_rate,
            backbone_factor=self.backbone_factor,
            warmup_epochs=self.warmup_epochs,
            weight_decay=self.weight_decay,
            clip_norm=self.clip_norm,
        )
        require_share(
            "optimizer", below=1, momentum=self.momentum, average_decay=self.average_decay
        )


@dataclass(frozen=True)
class Config:
    data: str = "tfds:voc"
    encoding: str = ""  # of all annotation files; if empty, UTF-8 or what an XML file declares
    train_split: Literal["train", "trainval"] = "train"
    train_on_difficult: bool = False
    epochs: int = 135
    batch_size: int = 64  # over all devices
    image_size: int = 448
    seed: int = 0
    grid: Grid = Grid()  # its classes come from the data
    backbone: Backbone = Backbone()
    head: Head = Head()
    loss: Loss = Loss()
    augment: Augment = Augment()
    optimizer: Optimizer = Optimizer()
    precision: Precision = "auto"
    init_from: str = ""  # an earlier model to start from
    cached_views: int = 1  # copies of the data whose features a frozen backbone caches
    head_only_file: bool = False  # name a frozen backbone in the model file instead of holding it
    eval_every: int = 5  # epochs
    log_every: int = 50  # steps
    checkpoint_seconds: float = 300.0
    cache_gigabytes: float = 64.0

    def __post_init__(self) -> None:
        require_at_least(
            1,
            "config",
            epochs=self.epochs,
            batch_size=self.batch_size,
            image_size=self.image_size,
            eval_every=self.eval_every,
            log_every=self.log_every,
        )
        require_at_least(
            0,
            "config",
            seed=self.seed,
            cached_views=self.cached_views,
            checkpoint_seconds=self.checkpoint_seconds,
            cache_gigabytes=self.cache_gigabytes,
        )
        if self.seed >= 2**31:  # the step takes it as an int32
            raise UserError(f"config.seed must be below {2**31}, got {self.seed}")
        if self.head_only_file and not self.backbone.frozen:
            raise UserError("head_only_file needs backbone.frozen=true; set one or the other")
