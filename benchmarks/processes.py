"""Running a command from process start, as a user does."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks import inputs

_CHECKED_PHOTOS = 8


def python(*words: str | Path) -> str:
    """The standard output of a new interpreter."""
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def printed_detections(
    predict: Callable[[Path], str], data: Path, folder: Path, classes: tuple[str, ...]
) -> list[np.ndarray]:
    """What `predict --json` prints for a few photos, each as (K, 6) with boxes in [0, 1]."""
    album = folder / "checked"
    album.mkdir()
    photos = [shutil.copy(file, album) for file in inputs.jpeg_files(data, _CHECKED_PHOTOS)]
    detections = []
    for photo, line in zip(photos, predict(album).splitlines(), strict=True):
        rows = [
            [*found["box"], found["score"], classes.index(found["label"])]
            for found in json.loads(line)["detections"]
        ]
        detections.append(np.reshape(rows, (-1, 6)) / (*cv2.imread(photo).shape[1::-1] * 2, 1, 1))
    return detections
