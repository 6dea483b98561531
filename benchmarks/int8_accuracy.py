"""What ONNX export and int8 cost in mAP."""

import argparse

import numpy as np
import onnxruntime

from yolov1_jax.data.images import read_image
from yolov1_jax.data.load import load_dataset
from yolov1_jax.data.records import Dataset
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.evaluate import detect_split
from yolov1_jax.export.onnx_file import to_onnx
from yolov1_jax.export.program import Program
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.forward import SCORING_IOU, SCORING_THRESHOLD
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.progress import track


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True, help="its train split calibrates the int8")
    parser.add_argument("--split", help="default: test if labelled, else val")
    args = parser.parse_args()

    parallel.start()
    detector, dataset = Detector.load(args.model), load_dataset(args.data)
    split = args.split or ("test" if "test" in dataset.splits else "val")
    if split not in dataset.splits:
        parser.error(f"--split must be one of {', '.join(dataset.splits)}")
    truths = metrics.GroundTruth.from_records(dataset.splits[split])

    def show(name: str, found: metrics.DetectionTable) -> None:
        aps = metrics.average_precisions(found, truths, len(dataset.classes), dataset.protocol)
        print(f"{name:<12}{metrics.mean_ap(aps):.4f}", flush=True)

    print(f"mAP on {len(dataset.splits[split]):,} {split} images, scored as `yolov1 eval` does")
    show("model", detect_split(detector, dataset, split))
    program = Program(detector.model, SCORING_THRESHOLD, SCORING_IOU, every_class=True)
    for name, int8_data in {"ONNX float": None, "ONNX int8": dataset}.items():
        show(name, _detect(to_onnx(program, int8_data), detector.classes, dataset, split))


def _detect(
    content: bytes, classes: tuple[str, ...], dataset: Dataset, split: str
) -> metrics.DetectionTable:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    ids = np.array([dataset.classes.index(n) if n in dataset.classes else -1 for n in classes])
    records, parts = dataset.splits[split], []
    for index, record in enumerate(track("ONNX Runtime", records, len(records))):
        assert record.image is not None
        boxes, scores, labels = session.run(None, {"image": read_image(record.image)[0]})
        parts.append((np.full(len(scores), index), boxes, scores, ids[labels]))
    found = metrics.DetectionTable(*map(np.concatenate, zip(*parts, strict=True)))
    return found.select(found.labels >= 0)


if __name__ == "__main__":
    main()
