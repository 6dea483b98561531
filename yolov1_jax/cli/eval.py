"""`yolov1 eval`: score a model, or VOC result files, on one split."""

import argparse
import dataclasses
import json
import logging
import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from etils import epath

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.data.load import lies_inside, load_dataset
from yolov1_jax.data.records import Dataset
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation import comp4, metrics
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.runtime.outputs import Outputs

if TYPE_CHECKING:
    from yolov1_jax.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="NAME_OR_FILE", help="the run trained with this config")
    source.add_argument("--model", help="a bundled name, a run folder or a model file")
    source.add_argument("--detections", metavar="DIR", help="a folder of comp4 result files")
    parser.add_argument("--workdir", metavar="RUN", help="the run, if not in its default place")
    add_data_option(parser, "folders or tfds:NAME (default: the run's)")
    parser.add_argument("--split", help="train, val or test (default: test if labelled, else val)")
    parser.add_argument("--encoding", help="of annotation files that are not UTF-8, such as gbk")
    parser.add_argument(
        "--protocol",
        choices=["voc07", "area"],
        help="11-point or area AP (default: voc07 for VOC2007, else area)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--out", metavar="DIR", help="for the report and the result files")
    files.add_argument("--no-files", action="store_true", help="only print the scores")
    parser.add_argument("--set", action="append", default=[], help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.workdir and (args.model or args.detections):
        raise UserError(
            "--workdir names a run to score. Leave it out with --model or --detections."
        )
    overrides = {field: value for field, _, value in (word.partition("=") for word in args.set)}
    for field in ("data", "encoding"):
        if not getattr(args, field):
            setattr(args, field, overrides.pop(field, None))
    if overrides:
        logger.info(
            "%s: no effect on scoring, because a model carries the settings it was trained with.",
            ", ".join(f"--config.{field}" for field in overrides),
        )
    (_score_files if args.detections else _score_model)(args)
    return 0


def _score_files(args: argparse.Namespace) -> None:
    if not args.data:
        raise UserError("--detections needs --data, the dataset that the detections are for.")
    folder = epath.Path(args.detections).expanduser()
    named = comp4.result_splits(folder)
    dataset = _load(args, need_images=False)
    only = named[0] if len(named) == 1 and named[0] in dataset.splits else None
    split = _choose_split(dataset, args.split or only)
    out = _out_folder(args, f"runs/eval-{folder.resolve().name}-{split}")
    found, left_out = comp4.read_results(folder, dataset, split)
    if left_out:
        logger.warning("No result file, so left out of the mean: %s.", ", ".join(left_out))
    _print_scores(dataset, split, found, left_out, args.json)
    if out:
        from yolov1_jax.evaluation.report import write_report

        write_report(Outputs(out, "eval"), Scores(dataset, split, found, left_out))
        logger.info("Report: %s", out / "report.html")


def _score_model(args: argparse.Namespace) -> None:
    # Imported here, so that result files are scored without JAX.
    from yolov1_jax.evaluation.evaluate import detect_split
    from yolov1_jax.evaluation.report import write_report
    from yolov1_jax.inference.detector import Detector
    from yolov1_jax.runtime import parallel
    from yolov1_jax.training.examples import training_splits

    parallel.start()
    own_run = _find_run(args)
    detector = Detector.load(args.model or str(own_run and own_run.path))
    trained_on = []
    if own_run:
        config = own_run.config()
        data = args.data or config.data
        if config.data in (data, os.path.abspath(os.path.expanduser(data))):
            trained_on = training_splits(config)
            args.data, args.encoding = config.data, args.encoding or config.encoding or None
    elif not args.data:
        if args.model != "voc":
            raise UserError(f"{args.model} is not a run, so name the dataset to score with --data.")
        args.data = "tfds:voc/2007"
    dataset = _load(args, need_images=True)
    split = _choose_split(dataset, args.split)
    if split in trained_on:
        logger.warning("The model was trained on %s, so it scores higher here than in use.", split)
    home = f"{own_run.path}/eval" if own_run else f"runs/eval-{Path(args.model).stem}"
    out = _out_folder(args, f"{home}-{split}")
    found = detect_split(detector, dataset, split)
    if not parallel.is_lead():
        return
    _print_scores(dataset, split, found, (), args.json)
    if out:
        outputs = Outputs(out, "eval")
        for name, content in comp4.format_results(found, dataset, split):
            with outputs.writing(name) as file:
                file.write_bytes(content)
        history = own_run.history() if own_run else []
        write_report(outputs, Scores(dataset, split, found), history=history, detector=detector)
        logger.info("Report: %s, beside the result files.", out / "report.html")


def _find_run(args: argparse.Namespace) -> "RunFolder | None":
    """The run that the arguments name; None for a model that belongs to no run."""
    from yolov1_jax.training.run_folder import RunFolder, default_workdir

    if args.model:
        path = epath.Path(args.model)
        parent = RunFolder(path.parent)
        named = parent if path.name == parent.model_file.name else RunFolder(path)
        return named if named.is_run() else None
    if not (args.config or args.workdir or args.data):
        raise UserError("Say what to score, with --config, --model or --detections.")
    named = RunFolder(args.workdir or default_workdir(args.config, args.data))
    if not named.exists():
        raise UserError(f"{named.path} holds no run. Train first, or name the run with --workdir.")
    return named


def _load(args: argparse.Namespace, need_images: bool) -> Dataset:
    dataset = load_dataset(args.data, encoding=args.encoding, need_images=need_images)
    for note in dataset.notes:
        logger.info("%s", note)
    if dataset.problems:
        logger.warning(
            "Problems in the data: %d. `yolov1 check` lists them.", len(dataset.problems)
        )
    return dataclasses.replace(dataset, protocol=args.protocol or dataset.protocol)


def _choose_split(dataset: Dataset, asked: str | None) -> str:
    split = asked or ("test" if "test" in dataset.splits else "val")
    if split not in dataset.splits:
        raise UserError(
            f"{dataset.name} has no labelled {split} split. "
            f"Choose {' or '.join(dataset.splits)} with --split."
        )
    return split


def _out_folder(args: argparse.Namespace, default: str) -> epath.Path | None:
    """Where the files go, which is never inside the dataset."""
    if args.no_files:
        return None
    out = epath.Path(args.out or default).expanduser()
    if not lies_inside(out, args.data):
        return out
    if args.out:
        raise UserError(f"--out {out} is inside the dataset, which is never written to. Move it.")
    logger.warning("No files are written: %s is inside the dataset. Give another with --out.", out)
    return None


def _print_scores(
    dataset: Dataset,
    split: str,
    found: metrics.DetectionTable,
    left_out: Collection[str],
    as_json: bool,
) -> None:
    classes, records = dataset.classes, dataset.splits[split]
    truths = metrics.GroundTruth.from_records(records).without(list(map(classes.index, left_out)))
    aps = metrics.average_precisions(found, truths, len(classes), dataset.protocol)
    if math.isnan(mean := metrics.mean_ap(aps)):
        raise UserError(
            f"The {split} split has no object of the scored classes, difficult ones aside. "
            "Check --data and --split."
        )
    scored = {
        name: ap for name, ap in zip(classes, aps.tolist(), strict=True) if not math.isnan(ap)
    }
    if as_json:
        scores = {"map": mean, "ap": scored, "images": len(records), "protocol": dataset.protocol}
        print(json.dumps(scores))
        return
    # The name comes last, so that long and double-width names keep the columns straight.
    print(f"{'AP':>6}  {'objects':>8}  class")
    for name, objects in zip(classes, truths.counts(len(classes)), strict=True):
        if name not in left_out:
            ap = f"{scored[name]:.4f}" if name in scored else "n/a"
            print(f"{ap:>6}  {objects:>8,}  {name}")
    protocol = "11-point" if dataset.protocol == "voc07" else "area"
    print(
        f"\nmAP {mean:.4f} over {len(scored)} of {len(classes)} classes, "
        f"on {len(records):,} {split} images ({protocol} AP at IoU 0.5)"
    )
