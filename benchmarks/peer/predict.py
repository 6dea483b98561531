"""A PyTorch user's predict script: `MODEL SOURCE` in, a line of JSON for each image out."""

import itertools
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.peer.detector import Detector, candidates, stretch
from benchmarks.peer.setup import keep_freed_memory

ImageLike = tuple[np.ndarray, tuple[int, int]]  # the network's input, and the full size


def read_photo(path: Path, size: int) -> ImageLike:
    with Image.open(path) as image:
        full_size = image.size
        image.draft(None, (size, size))
        ImageOps.exif_transpose(image, in_place=True)
        return stretch(np.asarray(image), size), full_size


def read_video(path: Path, size: int) -> Iterator[ImageLike]:
    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield cv2.cvtColor(stretch(frame, size), cv2.COLOR_BGR2RGB), frame.shape[1::-1]


def main(model: Path, source: Path) -> None:
    keep_freed_memory()
    network, classes, threshold = torch.load(model, weights_only=False, mmap=True)
    size, batch = network.image_size, 1 if source.suffix == ".jpg" else 4
    # Eager, because compiling takes longer than the whole job.
    detector = Detector(partial(candidates, network), size, batch, network.mean.device)
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    with ThreadPoolExecutor() as pool:
        if source.suffix == ".mp4":
            frames = read_video(source, size)
        else:
            frames = pool.map(partial(read_photo, size=size), files)
        while group := list(itertools.islice(frames, batch)):
            images, sizes = zip(*group, strict=True)
            for rows, full_size in zip(detector(list(images), threshold), sizes, strict=True):
                rows[:, :4] *= np.array(full_size * 2) / size
                found = [
                    {"box": box, "label": classes[int(label)], "score": score}
                    for *box, score, label in rows.tolist()
                ]
                print(json.dumps({"detections": found}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
