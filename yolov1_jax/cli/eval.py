"""`yolov1 eval`: score a model, or VOC result files, on one split."""

import argparse
import contextlib
import json
import logging
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from etils import epath

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.load import load_dataset, load_for_model
from yolov1_jax.data.spec import datasets_in, is_on_disk, lies_inside
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation import coco_results, comp4
from yolov1_jax.evaluation.evaluate import announced, choose_split, evaluate, evaluate_results
from yolov1_jax.evaluation.metrics import PROTOCOLS
from yolov1_jax.evaluation.scores import Scores

if TYPE_CHECKING:
    from yolov1_jax.evaluation.files import EvalFiles
    from yolov1_jax.training.run_folder import RunFolder

logger = logging.getLogger(__name__)
_TRAINED_ON_VOC = ("voc", "voc_fast")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="NAME_OR_FILE", help="the run trained with this config")
    source.add_argument("--model", help="a bundled name, a run folder, or a model or .onnx file")
    source.add_argument("--detections", metavar="DIR", help="a folder of comp4 result files")
    parser.add_argument("--workdir", metavar="RUN", help="the run, if not in its default place")
    add_data_option(parser, "folders or tfds:NAME (default: the run's)")
    parser.add_argument(
        "--split", help="train, val, trainval or test (default: test if labelled, else val)"
    )
    parser.add_argument("--encoding", help="of annotation files that are not UTF-8, such as gbk")
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        help="11-point or area AP (default: voc07 for VOC2007, else area)",
    )
    parser.add_argument(
        "--tile", type=int, metavar="PIXELS", help="of overlapping squares (default: the model's)"
    )
    parser.add_argument("--coco", action="store_true", help="also write COCO's list of results")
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
    if args.coco and args.no_files:
        raise UserError("--coco writes a file. Leave out --no-files.")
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
    if args.coco or args.tile is not None:
        raise UserError("--coco and --tile are for a model. Leave them out with --detections.")
    folder = epath.Path(args.detections).expanduser()
    scores = evaluate_results(
        folder, args.data, args.split, protocol=args.protocol, encoding=args.encoding
    )
    usual = f"runs/eval-{folder.resolve().name}-{scores.split}"
    files = _files(args, usual, _absolute(args.detections))
    _print(scores, args.json)
    if files:
        files.write_report(scores)


def _score_model(args: argparse.Namespace) -> None:
    from yolov1_jax.inference.detector import Detector, is_onnx

    together: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    own_run, is_lead = None, True
    if not is_onnx(args.model or ""):  # an export, like result files, is scored without JAX
        from yolov1_jax.runtime import parallel

        parallel.start()
        together, own_run, is_lead = parallel.failing_together, _find_run(args), parallel.is_lead()
    with together():
        detector = Detector.load(args.model or str(own_run and own_run.path))
        detector.tile = detector.tile if args.tile is None else args.tile
        dataset, split = _data(args, own_run, detector.engine.split_version)
        files = _model_files(args, own_run, dataset, split) if is_lead else None
    scores = evaluate(detector, dataset, split, protocol=args.protocol)
    if is_lead:
        _print(scores, args.json)
    if files:
        files.write_results(comp4.format_results(scores))
        if args.coco:
            source = coco_results.source_labels(args.data, args.encoding, scores.records)
            files.write_results(coco_results.format_results(scores, source).items())
        about_run = {"config": own_run.config(), "history": own_run.history()} if own_run else {}
        files.write_report(scores, detector=detector, **about_run)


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


def _data(
    args: argparse.Namespace, own_run: "RunFolder | None", split_version: int
) -> tuple[Dataset, str]:
    """The dataset and the split. What `args` leaves open is filled in from the model's run."""
    trained_on = []
    if own_run:
        config = own_run.config()
        if _datasets(args.data or config.data) == _datasets(config.data):
            trained_on = ["train", "trainval", *["val"] * (config.train_split == "trainval")]
            args.data, args.encoding = config.data, args.encoding or config.encoding or None
    elif not args.data:
        if args.model not in _TRAINED_ON_VOC:
            raise UserError(f"{args.model} is not a run, so name the dataset to score with --data.")
        args.data = "tfds:voc/2007"
    if trained_on:  # exactly as the run read it
        dataset = load_dataset(args.data, encoding=args.encoding, split_version=split_version)
    else:
        dataset = load_for_model(args.data, args.split, split_version, args.encoding)
    split = choose_split(announced(dataset), args.split)
    if split in trained_on:
        logger.warning("The model was trained on %s, so it scores higher here than in use.", split)
    return dataset, split


def _model_files(
    args: argparse.Namespace, own_run: "RunFolder | None", dataset: Dataset, split: str
) -> "EvalFiles | None":
    results = comp4.file_names(dataset.classes, split) + list(coco_results.NAMES) * args.coco
    if not own_run:
        name = Path(args.model).name.removesuffix(".safetensors").removesuffix(".weights")
        return _files(args, f"runs/eval-{name}-{split}", _absolute(args.model), results)
    run = _absolute(str(own_run.path))
    # Files inside a run do not name it by its path, so that it may be moved with them.
    is_inside = not args.out or Path(os.path.realpath(args.out)).parent == Path(run)
    source = "the run that holds it" if is_inside else run
    return _files(args, f"{own_run.path}/eval-{split}", source, results)


def _files(
    args: argparse.Namespace, usual: str, source: str, results: Collection[str] = ()
) -> "EvalFiles | None":
    """Where the files go, which is never inside the dataset."""
    if args.no_files:
        return None
    from yolov1_jax.evaluation.files import EvalFiles, default_folder  # slow to import

    sources = [source, *_datasets(args.data)]
    out = epath.Path(args.out).expanduser() if args.out else default_folder(usual, sources)
    if not lies_inside(out, args.data):
        return EvalFiles(out, sources, results)
    if args.out:
        raise UserError(f"--out {out} is inside the dataset, which is never written to. Move it.")
    logger.warning("No files are written: %s is inside the dataset. Give another with --out.", out)
    return None


def _datasets(data: str) -> set[str]:
    return set(map(_absolute, datasets_in(data)))


def _absolute(name: str) -> str:
    """One spelling for a path. A bundled model or `tfds:voc` stays as it is."""
    return os.path.realpath(os.path.expanduser(name)) if is_on_disk(name) else name


def _print(scores: Scores, as_json: bool) -> None:
    classes, protocol, images = scores.dataset.classes, scores.dataset.protocol, len(scores.records)
    if as_json:
        print(
            json.dumps({"map": scores.map, "ap": scores.ap, "images": images, "protocol": protocol})
        )
        return
    # The name comes last, so that long and double-width names keep the columns straight.
    print(f"{'AP':>6}  {'objects':>8}  class")
    for name, objects in zip(classes, scores.ground_truth.counts(len(classes)), strict=True):
        if name not in scores.left_out:
            ap = f"{scores.ap[name]:.4f}" if name in scores.ap else "n/a"
            print(f"{ap:>6}  {objects:>8,}  {name}")
    kind = "11-point" if protocol == "voc07" else "area"
    print(
        f"\nmAP {scores.map:.4f} over {len(scores.ap)} of {len(classes)} classes, "
        f"on {images:,} {scores.split} images ({kind} AP at IoU 0.5)"
    )
