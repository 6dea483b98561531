"""What the user passes as `--data`: one dataset's name or path, or several."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from yolov1_jax.runtime.storage import in_bucket

GENERATED = "shapes"
TFDS = "tfds:"

Spec: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def datasets_in(spec: Spec) -> list[str]:
    """Each dataset in a list, or in a string that joins them with `os.pathsep`."""
    if not isinstance(spec, str | os.PathLike):
        return [part for item in spec for part in datasets_in(item)]
    # Where the separator is a colon, it is also in `tfds:voc`, in `gs://` and in some names.
    pieces = re.split(rf"(?<!^tfds)(?<!:tfds){os.pathsep}(?!//)", os.fspath(spec))
    parts = []
    while pieces:
        runs = range(len(pieces), 1, -1)
        length = next((n for n in runs if _exists(os.pathsep.join(pieces[:n]))), 1)
        parts.append(os.pathsep.join(pieces[:length]))
        del pieces[:length]
    return [part for part in parts if part]


def absolute_spec(spec: Spec) -> str:
    """As one string that means the same from any folder."""
    parts = datasets_in(spec)
    return os.pathsep.join(
        os.path.abspath(os.path.expanduser(part)) if _exists(part) else part for part in parts
    )


def is_on_disk(spec: Spec) -> bool:
    """Whether any of the datasets is a file or folder."""
    return any(map(_exists, datasets_in(spec)))


def lies_inside(path: str | os.PathLike[str], spec: Spec) -> bool:
    """Whether writing to `path` would write into one of the datasets' folders."""
    places = (Path(part).expanduser().resolve() for part in datasets_in(spec) if _exists(part))
    return not in_bucket(path) and any(
        Path(path).resolve().is_relative_to(place.parent if place.is_file() else place)
        for place in places
    )


def _exists(part: str) -> bool:
    return part != GENERATED and os.path.exists(os.path.expanduser(part))
