"""From what the user passes as `--data` to a dataset. Each step is taken once, in this order:

`folder` lists the files, `predicted` drops our drawings and guesses, `formats` reads the labels,
`assemble` makes checked records, and `splits` joins datasets and settles what is held out.
"""

import contextlib
import dataclasses
import os
from collections import defaultdict
from pathlib import Path

from yolov1_jax.data.assemble import assemble
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.folder import Options
from yolov1_jax.data.formats import locate, read_labels
from yolov1_jax.data.names import fold
from yolov1_jax.data.predicted import leave_out_drawings, leave_out_guesses
from yolov1_jax.data.spec import GENERATED, TFDS, Spec, datasets_in
from yolov1_jax.data.splits import (
    FIRST_RULES,
    INHERITED_RULES,
    PRESENT_RULES,
    join,
    with_validation,
    without_leaks,
)
from yolov1_jax.errors import UserError, require_choice


def load_dataset(
    spec: Spec,
    *,
    encoding: str | None = None,
    need_images: bool = True,
    split_version: int = PRESENT_RULES,
) -> Dataset:
    """Read a folder, its `data.yaml` or COCO file, `tfds:voc[/YEAR]`, `shapes`, or several.

    Whatever was left out or repaired is in `problems`. Only images that look cut are decoded.

    Args:
      spec: one dataset, a list of them, or one string that joins them with `os.pathsep`.
      encoding: of annotation files that are not UTF-8.
      need_images: if False, annotations that state their image's size can do without it.
      split_version: 1 gives the records and splits that runs of release 0.1.0 were trained on.
        3 gives today's records, with a made-up val that such a run has not seen.
    """
    require_choice("split_version", split_version, (FIRST_RULES, PRESENT_RULES, INHERITED_RULES))
    options = Options(encoding, need_images, first_rules=split_version == FIRST_RULES)
    if not (parts := datasets_in(spec)):
        raise UserError("No dataset was named. Give a dataset's folder, or tfds:voc.")
    if len(parts) == 1 and (published := _published(parts[0])):
        return published  # its splits are its authors' own
    dataset = join([_published(part) or _read(Path(part).expanduser(), options) for part in parts])
    dataset.notes.extend(_look_alikes(dataset.classes))
    dataset = dataset if options.first_rules else without_leaks(dataset)
    return with_validation(dataset, split_version)


def load_for_model(
    spec: Spec, split: str | None, split_version: int, encoding: str | None = None
) -> Dataset:
    """Where `split` is one that we make up, it is as it was for a model of `split_version`.

    Otherwise val would hold images that the model was trained on. None stands for test or val.
    """
    if split_version == FIRST_RULES and split in (None, "train", "val"):
        with contextlib.suppress(UserError):  # then that model cannot have been trained on it
            earlier = load_dataset(spec, encoding=encoding, split_version=FIRST_RULES)
            if earlier.split_version and (split or "test" not in earlier.splits):
                earlier.notes.append("The model is from release 0.1.0, whose rules made that val.")
                return earlier
    dataset = load_dataset(spec, encoding=encoding, split_version=max(split_version, PRESENT_RULES))
    # No other rules made a val of this data for the model.
    return dataclasses.replace(dataset, split_version=dataset.split_version and split_version)


def _read(path: Path, options: Options) -> Dataset:
    folder, chosen = locate(path, options)
    if not options.first_rules:
        leave_out_drawings(folder)
        leave_out_guesses(folder, chosen)
    return assemble(folder, read_labels(folder, chosen))


def _published(name: str) -> Dataset | None:
    """A dataset that is generated or comes from TFDS, and so has no label files to read."""
    if name == GENERATED:
        from yolov1_jax.data.shapes import generate_shapes

        return generate_shapes()
    if name.startswith(TFDS):
        from yolov1_jax.data.tfds import load_tfds

        return load_tfds(name.removeprefix(TFDS))
    path = Path(name).expanduser()
    if all(os.path.isfile(path / file) for file in ("dataset_info.json", "features.json")):
        from yolov1_jax.data.tfds import read_prepared

        return read_prepared([path], "voc")
    return None


def _look_alikes(classes: tuple[str, ...]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[fold(name)].append(name)
    return [
        f"The classes {' and '.join(map(repr, names))} differ only in case, and are kept apart."
        for names in spellings.values()
        if len(names) > 1
    ]
