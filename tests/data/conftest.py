import hashlib
import json

import pytest
from PIL import Image

from yolov1_jax.data.load import load_dataset


class Files:
    """Writes a small dataset, and reads it back in a form that is easy to compare."""

    def __init__(self, root):
        self.root = root

    def write(self, files):
        """Each value is text, bytes, a dict for JSON, or an image's (width, height)."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                # Each is unlike the others, and the same in every format of labels.
                colour = tuple(hashlib.sha256(name.encode()).digest()[:3])
                Image.new("RGB", content, colour).save(path)
            else:
                content = json.dumps(content) if isinstance(content, dict) else content
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.root

    def load(self, files, spec="", **options):
        return load_dataset(str(self.write(files) / spec), **options)

    @staticmethod
    def objects(dataset):
        """{id: [(class, xmin, ymin, xmax, ymax)]} in pixels, over all splits."""
        return {
            record.id: [
                (
                    dataset.classes[label],
                    *(box * ([record.width, record.height] * 2)).round(4).tolist(),
                )
                for label, box in zip(record.labels, record.boxes, strict=True)
            ]
            for records in dataset.splits.values()
            for record in records
        }

    @staticmethod
    def ids(dataset):
        return {split: [r.id for r in records] for split, records in dataset.splits.items()}

    @staticmethod
    def xml(*objects, size=(200, 100), head=""):
        """VOC XML for (name, xmin, ymin, xmax, ymax[, more XML]), with object N on line N + 1."""
        if size:
            head += "<size><width>{}</width><height>{}</height></size>".format(*size)
        rows = [
            f"<object>{''.join(more)}<name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
            f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
            for name, a, b, c, d, *more in objects
        ]
        return "\n".join([f"<annotation>{head}", *rows, "</annotation>"])

    @staticmethod
    def coco(images, categories, size=(200, 100)):
        """COCO JSON for {file name: [(category id, bbox)]} and {category id: name}."""
        return {
            "images": [
                {"id": index, "file_name": name, "width": size[0], "height": size[1]}
                for index, name in enumerate(images)
            ],
            "annotations": [
                {"id": 100 * index + row, "image_id": index, "category_id": label, "bbox": box}
                for index, objects in enumerate(images.values())
                for row, (label, box) in enumerate(objects)
            ],
            "categories": [{"id": key, "name": name} for key, name in categories.items()],
        }


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "dataset")


@pytest.fixture(scope="session")
def new_files(tmp_path_factory):
    """For Hypothesis, which needs a new folder for each example."""
    return lambda: Files(tmp_path_factory.mktemp("dataset"))
