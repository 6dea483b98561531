"""Generated images with the detail, and so the decoding cost, of photos."""

import os
from pathlib import Path

import cv2
import numpy as np

# fmt: off
CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)
# fmt: on
_DISTINCT = 64


def photo(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Noise at every scale, stronger at the coarse ones."""
    canvas = np.full((height, width, 3), 120, np.float32)
    for scale, strength, channels in ((128, 45, 3), (32, 25, 3), (8, 14, 1), (2, 7, 1)):
        noise = rng.standard_normal((height // scale + 2, width // scale + 2, channels), np.float32)
        canvas += strength * cv2.resize(noise, (width, height)).reshape(height, width, channels)
    return canvas.clip(0, 255).astype(np.uint8)


def devkit(scratch: Path, count: int, width: int = 500, height: int = 375) -> Path:
    """A VOCdevkit of hard links to a few images, with VOC's 2.5 objects to each."""
    root = scratch / f"voc-{count}-{width}"
    year = root / "VOC2007"
    images, labels, lists = year / "JPEGImages", year / "Annotations", year / "ImageSets/Main"
    if (lists / "trainval.txt").exists():
        return root
    for folder in (images, labels, lists):
        folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    ids = [f"{index:06}" for index in range(count)]
    for index, name in enumerate(ids):
        path = images / f"{name}.jpg"
        path.unlink(missing_ok=True)
        if index < _DISTINCT:
            cv2.imwrite(str(path), photo(rng, width, height), [cv2.IMWRITE_JPEG_QUALITY, 90])
        else:
            os.link(images / f"{ids[index % _DISTINCT]}.jpg", path)
        boxes = random_boxes(rng, rng.geometric(0.4)) * ([width - 1, height - 1] * 2) + 1
        objects = "".join(
            f"<object><name>{CLASSES[rng.integers(len(CLASSES))]}</name><bndbox>"
            f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            "</bndbox></object>"
            for x0, y0, x1, y1 in boxes.astype(int).tolist()
        )
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        (labels / f"{name}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
    for split, members in {"train": ids[::2], "val": ids[1::2], "trainval": ids}.items():
        (lists / f"{split}.txt").write_text("\n".join(members))
    return root


def random_boxes(rng: np.random.Generator, *shape: int) -> np.ndarray:
    sizes = rng.uniform(0.08, 0.7, (*shape, 2))
    corners = rng.random((*shape, 2)) * (1 - sizes)
    return np.concatenate([corners, corners + sizes], axis=-1).astype(np.float32)


def jpeg_files(data: Path, count: int) -> list[Path]:
    """The first `count` images of a devkit, repeated if it has fewer."""
    files = sorted([*data.glob("JPEGImages/*.jpg"), *data.glob("*/JPEGImages/*.jpg")])
    return [files[index % len(files)] for index in range(count)]


def arrays(data: Path, count: int, size: int | None) -> list[np.ndarray]:
    """RGB arrays, stretched to `size` if it is given."""
    images = [cv2.imread(str(file)) for file in jpeg_files(data, count)]
    resized = (cv2.resize(image, (size, size)) if size else image for image in images)
    return [cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in resized]


def sources(folder: Path, data: Path, photos: int, frames: int) -> dict[str, tuple[Path, int]]:
    """By row: what to give `predict`, and how many images that is."""
    if not photos:
        return {"one photo": (jpeg_files(data, 1)[0], 1)}
    album, video = folder / "photos", folder / "video.mp4"
    album.mkdir()
    large = photo(np.random.default_rng(0), 4000, 3000)
    cv2.imwrite(str(album / "0.jpg"), large, [cv2.IMWRITE_JPEG_QUALITY, 90])
    for index in range(1, photos):
        os.link(album / "0.jpg", album / f"{index}.jpg")
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for index in range(frames):
        writer.write(large[3 * index : 3 * index + 720, 5 * index : 5 * index + 1280])
    writer.release()
    return {"12-megapixel photos": (album, photos), "720p video": (video, frames)}
