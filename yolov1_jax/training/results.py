"""What a run leaves: its model file, chosen on validation data if there is any, and its report."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from yolov1_jax.config import Config
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.evaluate import evaluate
from yolov1_jax.evaluation.report import write_report
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.sharded import detect_rows
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.drawing import contact_sheet
from yolov1_jax.inference.speed import measure_speed
from yolov1_jax.models.network import Network
from yolov1_jax.runtime import parallel
from yolov1_jax.training.examples import ExampleSource
from yolov1_jax.training.run_folder import SAMPLES_FILE, RunFolder
from yolov1_jax.training.teacher import PROJECTION
from yolov1_jax.weights.model import DEFAULT_THRESHOLD, Model, Weights, for_prediction, in_backbone
from yolov1_jax.weights.model_file import MODEL_FILE, load_model, model_bytes
from yolov1_jax.weights.pretrained import weights_source

logger = logging.getLogger(__name__)
_SAMPLES = 12


class Results:
    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        folder: RunFolder,
        network: Network,
        source: ExampleSource,
        frozen: Weights,
    ) -> None:
        self._config, self._dataset, self._folder = config, dataset, folder
        self._network, self._source, self._frozen = network, source, frozen
        self.validates = "val" not in source.splits and bool(dataset.splits.get("val"))
        self._validation = source.examples("val") if self.validates else None
        # The model file is the one record of the best score, so the two cannot disagree.
        has_best = self.validates and folder.model_file.exists()
        self._best = (load_model(folder.model_file).validation_map or 0.0) if has_best else 0.0

    def validate(self, average: Weights) -> float:
        """Score these weights on `val`, and keep them as the model if none scored higher."""
        model = self._model(average)
        found, truths, score = self._score(model, "val")
        if score >= self._best:
            self._best = score
            # Linear outputs can score above 1, which no threshold may.
            threshold = min(metrics.best_f1_threshold(found, truths) or DEFAULT_THRESHOLD, 1.0)
            self._save(dataclasses.replace(model, threshold=threshold, validation_map=score))
        return score

    def keep_last(self, average: Weights) -> None:
        self._save(self._model(average))

    def report(self, detector: Detector, history: list[dict[str, Any]]) -> None:
        """Describe the saved model, on data that it was not trained on if there is any."""
        unseen = "val" if self.validates else "test"
        split = unseen if self._dataset.splits.get(unseen) else "train"
        if detector.tile:  # validation scored each crop by itself
            scores = evaluate(detector, self._dataset, split)
        else:
            scores = Scores(self._dataset, split, self._score(detector.model, split)[0])
        logger.info("mAP on %s: %.4f (%s)", split, scores.map, self._dataset.protocol)
        with parallel.failing_together():
            if parallel.is_lead():
                self._describe(detector, scores, history)

    def _describe(self, detector: Detector, scores: Scores, history: list[dict[str, Any]]) -> None:
        outputs, records = self._folder.outputs, self._dataset.splits[scores.split]
        samples = [record.image for record in records[:_SAMPLES] if record.image]
        speed = measure_speed(detector, samples[0])
        if self._folder.holds_evals_report():
            logger.warning("The report in %s is that of `yolov1 eval`, and stays.", outputs.folder)
        else:
            config = self._config
            write_report(
                outputs, scores, detector=detector, speed=speed, config=config, history=history
            )
        sheet = contact_sheet([detector(image).draw() for image in samples])
        with outputs.writing(SAMPLES_FILE, kind="drawing") as path, path.open("wb") as file:
            sheet.save(file, "JPEG", quality=90)
        logger.info("The model, report.html and %s are in %s.", SAMPLES_FILE, outputs.folder)
        logger.info("Speed on this machine: %s.", speed)

    def _model(self, average: Weights) -> Model:
        weights = self._frozen | jax.tree.map(np.array, jax.device_get(average))
        weights.pop(PROJECTION, None)
        return Model(
            self._network.architecture,
            self._dataset.classes,
            weights,
            precision=self._config.precision,
            tile=self._config.tile,
            split_version=self._config.split_version,
        )

    def _score(
        self, model: Model, split: str
    ) -> tuple[metrics.DetectionTable, metrics.GroundTruth, float]:
        records, weights = self._source.records(split), model.weights
        if self._source.has_features:
            weights = {name: value for name, value in weights.items() if not in_backbone(name)}
        examples = self._validation or self._source.examples(split)
        variables = for_prediction(weights, self._network.backend)
        found = detect_rows(self._network, variables, examples.inputs, records)
        truths = metrics.GroundTruth.from_records(records)
        aps = metrics.average_precisions(found, truths, len(model.classes), self._dataset.protocol)
        return found, truths, float(np.nan_to_num(metrics.mean_ap(aps)))

    def _save(self, model: Model) -> None:
        named = weights_source(self._config.backbone) if self._config.head_only_file else None
        with parallel.failing_together():
            if parallel.is_lead():
                with self._folder.outputs.writing(MODEL_FILE, durable=True) as unfinished:
                    unfinished.write_bytes(model_bytes(model, named))
