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
_LONGEST_WAIT = 86_400  # seconds
# The commit of each default backbone, so that a change on the hub changes no run.
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/convnext_atto.d2_in1k": "435c0a8d02d5b872e90c8cde36887465982cb399",
    "timm/convnext_tiny.fb_in22k_ft_in1k": "bc48a87f119bae1b06418f5340bfa97ef75d4609",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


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

    import huggingface_hub.constants  # slow to import, and not needed for local files

    revision, hub = revision or REVISIONS.get(source, "main"), huggingface_hub.constants.ENDPOINT
    try:
        cached = huggingface_hub.try_to_load_from_cache(source, _HUB_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Downloading %s from %s", source, hub)
        # Some mirrors have HF_HUB_ETAG_TIMEOUT set to decades, which overflows in the HTTP client.
        patience = min(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
        huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = patience
        # Without a network the download would retry for minutes. This asks only once.
        url = huggingface_hub.hf_hub_url(source, _HUB_FILE, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=patience)
        return Path(huggingface_hub.hf_hub_download(source, _HUB_FILE, revision=revision))
    except Exception as error:  # the hub's errors and its HTTP library's share no base class
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"could not download {source}: {cause}\n"
            f"If {hub} cannot be reached from here, set HF_ENDPOINT to a mirror of the hub. Or "
            f"fetch {hub}/{source}/resolve/{revision}/{_HUB_FILE} elsewhere, and save it as "
            f"{source}/{_HUB_FILE} under the current folder."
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
