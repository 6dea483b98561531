"""Finding a pretrained backbone, on the hub or on disk, and reading it."""

import logging
import re
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from yolov1_jax.config import Backbone
from yolov1_jax.errors import UserError
from yolov1_jax.models.backbones import BACKBONES
from yolov1_jax.weights.darknet import read_trunk
from yolov1_jax.weights.model import Weights, fold_batch_norm
from yolov1_jax.weights.torch_layout import CONVERTERS

logger = logging.getLogger(__name__)
_HUB_FILE = "model.safetensors"
_FILE_SUFFIXES = (".safetensors", ".weights", ".pt", ".pth", ".bin")


def weights_source(backbone: Backbone) -> str | None:
    """The hub repository or file that a config asks for, or None for random weights."""
    is_default = backbone.weights == "default"
    source = BACKBONES[backbone.name].pretrained if is_default else backbone.weights
    return None if source in ("none", "") else source


def locate(source: str, revision: str | None = None) -> Path:
    """The file for a path or a hub repository. What was downloaded once needs no network."""
    path = Path(source).expanduser()
    file = path / _HUB_FILE if path.is_dir() else path
    if file.is_file():
        return file
    if path.suffix in _FILE_SUFFIXES or not re.fullmatch(r"[\w-]+/[\w.-]+", source):
        raise UserError(f"{file}: no such file, and not the name of a hub repository")

    import huggingface_hub  # slow to import, and not needed for local files

    try:
        cached = huggingface_hub.try_to_load_from_cache(source, _HUB_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Downloading %s from huggingface.co", source)
        # Without a network the download would retry for minutes. This asks only once.
        url = huggingface_hub.hf_hub_url(source, _HUB_FILE, revision=revision)
        huggingface_hub.get_hf_file_metadata(url)
        return Path(huggingface_hub.hf_hub_download(source, _HUB_FILE, revision=revision))
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"could not download {source}: {cause}\n"
            f"Fetch https://huggingface.co/{source}/resolve/main/{_HUB_FILE} elsewhere, and save "
            f"it as {source}/{_HUB_FILE} under the current folder."
        ) from error


def hub_revision(file: Path) -> str | None:
    """The commit that a located file was downloaded from, which names its folder in the cache."""
    return file.parent.name if file.parent.parent.name == "snapshots" else None


def read_backbone(name: str, path: Path) -> Weights:
    """A backbone's weights from timm's or transformers' safetensors, or from a Darknet file."""
    family = BACKBONES[name].family
    if family == "darknet":
        weights = read_trunk(path)
        return fold_batch_norm(weights) if name == "paper" else weights
    try:
        tensors = safetensors.numpy.load_file(path)
        return CONVERTERS[family]({k: v.astype(np.float32, copy=False) for k, v in tensors.items()})
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file ({error})") from error
    except KeyError as error:
        raise UserError(f"{path} does not hold a {name}: it has no tensor {error}") from error
