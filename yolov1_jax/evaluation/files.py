"""What `eval` leaves in its output folder."""

import itertools
import logging
from collections.abc import Collection, Iterable
from typing import Any

from etils import epath

from yolov1_jax.evaluation.report import REPORT_FILES, write_report
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.runtime.outputs import Outputs, read_ledger

logger = logging.getLogger(__name__)


class EvalFiles:
    """The report and the named result files. If one may not be replaced, this refuses at once."""

    def __init__(
        self, folder: epath.Path, sources: Collection[str], results: Collection[str] = ()
    ) -> None:
        self._outputs, self._sources = Outputs(folder, "eval"), sources
        for name in (*REPORT_FILES, *results):
            self._outputs.require_replaceable(name, sources)

    def write_results(self, files: Iterable[tuple[str, bytes]]) -> None:
        for name, content in files:
            with self._outputs.writing(name, self._sources) as file:
                file.write_bytes(content)

    def write_report(self, scores: Scores, **about_the_model: Any) -> None:
        write_report(self._outputs, scores, sources=self._sources, **about_the_model)
        logger.info("Report: %s", self._outputs.folder / "report.html")


def default_folder(usual: str, sources: Collection[str]) -> epath.Path:
    """`usual`, with a number if it holds the scores of something else, or of release 0.1.0."""

    def is_free(folder: epath.Path) -> bool:
        if ledger := read_ledger(folder):
            return set(ledger[-1].sources) <= set(sources)
        return not all((folder / name).exists() for name in REPORT_FILES)

    names = itertools.chain([usual], (f"{usual}-{number}" for number in itertools.count(2)))
    return next(filter(is_free, map(epath.Path, names)))
