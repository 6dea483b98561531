import json

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

from yolov1_jax.data.load import load_dataset
from yolov1_jax.evaluation.coco_results import LABELS, RESULTS, format_results, source_labels
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth


def write_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng().integers(0, 256, (50, 100), np.uint8)).save(
            folder / name
        )


def perfect_results(data):
    dataset = load_dataset(str(data))
    images, boxes, labels, _ = GroundTruth.from_records(dataset.splits["test"])
    scores = Scores(
        dataset, "test", DetectionTable(images, boxes, np.full(len(boxes), 0.5), labels)
    )
    files = format_results(scores, source_labels(str(data), None, scores.records))
    return {name: json.loads(content) for name, content in files.items()}


def coco_ap(labels, results):
    truth = COCO(labels)
    scorer = COCOeval_faster(truth, truth.loadRes(results), "bbox")
    scorer.run()
    return scorer.stats[0]


def test_a_coco_dataset_keeps_the_ids_of_its_splits_own_file(tmp_path):
    """The splits use the same file names with other ids, and two folders share a name too."""
    for split, (first, second, cat, dog) in {"train": (1, 2, 1, 2), "test": (70, 9, 18, 5)}.items():
        write_images(tmp_path / split, "a/1.png", "b/1.png")
        labels = {
            "images": [
                {"id": second, "file_name": "b/1.png"},
                {"id": first, "file_name": "a/1.png"},
            ],
            "categories": [{"id": cat, "name": "cat"}, {"id": dog, "name": "dog"}],
            "annotations": [
                {"id": 1, "image_id": first, "category_id": dog, "bbox": [10, 5, 30, 20]},
                {"id": 2, "image_id": second, "category_id": cat, "bbox": [50, 20, 40, 25]},
            ],
        }
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(labels))
    assert perfect_results(tmp_path) == {
        RESULTS: [
            {"image_id": 70, "category_id": 5, "bbox": [10, 5, 30, 20], "score": 0.5},
            {"image_id": 9, "category_id": 18, "bbox": [50, 20, 40, 25], "score": 0.5},
        ]
    }


def test_another_format_gets_labels_that_the_results_fit(tmp_path):
    write_images(tmp_path, "test/1.png", "test/2.png")
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "test/1.txt").write_text("1 0.25 0.3 0.3 0.4")
    (tmp_path / "test/2.txt").write_text("0 0.7 0.65 0.4 0.5")
    files = perfect_results(tmp_path)
    assert files[RESULTS][0] == {
        "image_id": 1,
        "category_id": 2,
        "bbox": [10, 5, 30, 20],
        "score": 0.5,
    }
    assert coco_ap(files[LABELS], files[RESULTS]) == pytest.approx(1)
