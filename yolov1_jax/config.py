"""Everything that decides what a run learns. docs/config.md describes each field."""

import dataclasses
import difflib
import importlib.resources
import os
import runpy
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from yolov1_jax.backends import Precision
from yolov1_jax.core.augment import Augment
from yolov1_jax.core.grid import Grid
from yolov1_jax.core.loss import Loss
from yolov1_jax.errors import UserError, require_at_least, require_choice, require_share

T = TypeVar("T")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class Backbone:
    name: str = "paper"
    # "default" for the backbone's usual pretraining, "none", a hub repository or a local file.
    weights: str = "default"
    frozen: bool = False
    frozen_stem: bool = False  # freeze only its first layers, which are the slowest to train
    stages: int = 1  # how many of its last feature maps the head reads

    def __post_init__(self) -> None:
        require_at_least(1, "backbone", stages=self.stages)


@dataclass(frozen=True)
class Head:
    # "dense_projection" adds a projection of each cell to the dense output.
    kind: Literal["dense", "dense_projection", "conv"] = "dense"
    width: int = 0  # channels of the convolutions on the grid; 0 for none
    depth: int = 0  # how many residual blocks those are
    separable: bool = False  # light blocks: a depthwise convolution and two 1×1 ones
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
class Teacher:
    """A model whose backbone's features the head learns to reproduce, beside its own task."""

    model: str = ""  # empty for none
    weight: float = 100.0  # of the cells' mean cosine distance, in the loss of an image

    def __post_init__(self) -> None:
        require_at_least(0, "teacher", weight=self.weight)


@dataclass(frozen=True)
class Optimizer:
    name: Literal["adamw", "muon", "sgd"] = "adamw"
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
    split_version: int = 2  # of the rules that split a folder; a stored run keeps its own
    train_on_difficult: bool = False
    epochs: int = 135
    batch_size: int = 64  # over all devices
    image_size: int = 448
    tile: int = 0  # train on crops of this side, in the images' own pixels; 0 for whole images
    seed: int = 0
    grid: Grid = Grid()  # its classes come from the data
    backbone: Backbone = Backbone()
    head: Head = Head()
    loss: Loss = Loss()
    augment: Augment = Augment()
    optimizer: Optimizer = Optimizer()
    teacher: Teacher = Teacher()
    precision: Precision = "auto"
    init_from: str = ""  # an earlier model to start from
    cached_views: int = 0  # fixed views for a frozen backbone; 0 for a new one at each step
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
            tile=self.tile,
            cached_views=self.cached_views,
            checkpoint_seconds=self.checkpoint_seconds,
            cache_gigabytes=self.cache_gigabytes,
        )
        if self.seed >= 2**31:  # the step takes it as an int32
            raise UserError(f"config.seed must be below {2**31}, got {self.seed}")
        if self.teacher.model and (self.backbone.frozen or not self.head.width):
            raise UserError("a teacher needs backbone.frozen=false and a head.width above 0")
        if self.head_only_file and not self.backbone.frozen:
            raise UserError("head_only_file needs backbone.frozen=true; set one or the other")


def load_config(name: str | os.PathLike[str], /, **fields: Any) -> Config:
    """Run a config file, given by its path or by a shipped name such as `voc`.

    `fields` change it, as in `epochs=5` or `**{"grid.size": 14}`.
    """
    path = Path(name).expanduser()
    if not path.is_file():
        files = importlib.resources.files("yolov1_jax.configs").iterdir()
        shipped = {Path(f.name).stem: Path(str(f)) for f in files if not f.name.startswith("_")}
        if name not in shipped:
            raise UserError(
                f"{name}: no such config file. The shipped ones are {', '.join(sorted(shipped))}."
            )
        path = shipped[str(name)]
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:  # the user's own code
        raise UserError(f"{path} must define a working get_config(): {error!r}") from error
    if not isinstance(config, Config):
        raise UserError(f"{path}: get_config() must return a yolov1_jax.config.Config")
    return replace_fields(config, fields)


def flatten_fields(values: Any) -> dict[str, Any]:
    """A dataclass, or the nested dictionary of one, as {"a.b": value}."""
    nested = values if isinstance(values, Mapping) else dataclasses.asdict(values)
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": leaf for inner, leaf in flatten_fields(value).items()}
        else:
            flat[name] = value
    return flat


def replace_fields(base: T, changes: Mapping[str, Any]) -> T:
    """`base` with some flat fields changed. Text is converted to each field's type."""
    known = list(flatten_fields(base))
    for name in changes:
        if name not in known:
            close = [field for field in known if name in field.split(".")]
            close = close or difflib.get_close_matches(name, known)
            hint = f"did you mean {' or '.join(close)}?" if close else "see docs/config.md"
            raise UserError(f"there is no field {name!r}; {hint}")
    return _replace(base, changes, prefix="")


def _replace(base: Any, changes: Mapping[str, Any], prefix: str) -> Any:
    replaced = {}
    for field, kind in typing.get_type_hints(type(base)).items():
        name, value = prefix + field, getattr(base, field)
        if not dataclasses.is_dataclass(kind):
            # An unchanged value too, since nothing else checks the types in a config file.
            replaced[field] = _convert(name, str(changes.get(name, value)), kind)
        elif type(value) is kind:
            replaced[field] = _replace(value, changes, f"{name}.")
        else:
            raise UserError(f"{name} must be given as {kind.__name__}(...), got {value!r}")  # type: ignore[union-attr]
    return dataclasses.replace(base, **replaced)


def _convert(name: str, text: str, kind: Any) -> Any:
    if typing.get_origin(kind) is Literal:
        require_choice(name, text, typing.get_args(kind))
        return text
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{name} must be {wanted}, got {text!r}") from None
