"""The folder that predictions go to: which files a job will write there, and writing them."""

import contextlib
import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from yolov1_jax.errors import UserError
from yolov1_jax.inference.image_files import DRAWINGS, IMAGE_FILES, Format, drawing_name
from yolov1_jax.inference.results import Result
from yolov1_jax.inference.sources import Source, first_stem, shortened
from yolov1_jax.inference.tables import TABLES, Columns, Write
from yolov1_jax.runtime.outputs import Outputs, read_first_record, read_ledger


def identities(*sources: Source) -> set[str]:
    parts = {source.in_part for source in sources if source.kind != "image"}
    return parts | {source.identity for source in sources}


class OutFolder:
    def __init__(self, path: str | os.PathLike[str], formats: Sequence[str], drawn: bool) -> None:
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--out {path} is a file. Name a folder.")
        self.drawn = drawn
        self.tables = [name for name in formats if name in TABLES]
        self._formats = [IMAGE_FILES[name] for name in formats if name in IMAGE_FILES]
        self._formats += [DRAWINGS] * drawn
        self._outputs = Outputs(self.path, "predict")
        self._real = os.path.realpath(self.path)
        self._results = {entry.name for entry in read_ledger(self.path)}
        self._unchecked = read_first_record(self.path) - self._results
        self._outdated: dict[Source, set[str]] = defaultdict(set)

    def holds_result(self, path: str) -> bool:
        if not (self._results or self._unchecked):
            return False
        name = os.path.realpath(path).removeprefix(self._real + os.sep).replace(os.sep, "/")
        return name in self._results or name in self._unchecked

    def require_replaceable(self, sources: Sequence[Source]) -> None:
        """Refuse, if any file that these sources may give would replace what it must not."""
        everything = identities(*sources)
        for table in self.tables:
            self._require(TABLES[table][0], everything, everything)
        for source in sources:
            if self.drawn and source.kind != "document":
                self._require(drawing_name(source), identities(source), everything)
        for kind in self._formats:
            for name, source in self._existing(kind, sources):
                self._require(name, identities(source), everything)
                self._outdated[source].add(name)

    def class_list(
        self, name: str, content: bytes, sources: Sequence[Source]
    ) -> contextlib.AbstractContextManager[Write]:
        """Refuses now, and writes when entered. The labels of earlier sources may rely on it."""

        @contextlib.contextmanager
        def writing() -> Iterator[Write]:
            self._write(name, content, made_from)
            yield lambda _: None

        path, made_from = self.path / name, identities(*sources)
        if path.is_file() and path.read_bytes().splitlines() == content.splitlines():
            if (earlier := self._outputs.sources_of(name)) is None:  # the user's own, and the same
                return contextlib.nullcontext(lambda _: None)
            made_from.update(earlier)
        self._require(name, made_from, made_from)
        return writing()

    def save(self, result: Result) -> list[Exception]:
        """Write the files of one image, page or frame, and return what failed."""
        errors: list[Exception] = []
        for kind in self._formats:
            try:
                for name, content in kind.files(result):
                    self._write(name, content, [result.source.identity], kind.kind)
                    self._outdated.get(result.source, set()).discard(name)
            except (UserError, OSError) as error:
                errors.append(error)
                self._outdated.pop(result.source, None)
        return errors

    def remove_outdated(self, source: Source) -> None:
        """An earlier run's crops of objects that are no longer found would pass for this one's."""
        for name in self._outdated.pop(source, ()):
            self._outputs.remove(name, identities(source))

    @contextlib.contextmanager
    def writing_table(
        self, table: str, columns: Columns, made_from: Collection[str]
    ) -> Iterator[Write]:
        name, writer = TABLES[table]
        # A file's name may be in no known encoding. Its escapes are also JSON's.
        with (
            self.writing(name, made_from) as path,
            open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file,
            writer(file, columns) as write,
        ):
            yield write

    @contextlib.contextmanager
    def writing(self, name: str, made_from: Collection[str], kind: str = "") -> Iterator[str]:
        """For a file that grows during the job, as `made_from` does."""
        with self._outputs.writing(name, made_from, kind) as path:
            yield os.fspath(path)
            if lost := set(self._outputs.sources_of(name) or ()).difference(made_from):
                raise UserError(
                    f"{self.path / name} stays as it was, because this run did not finish "
                    f"{min(lost)}. For a result without it, choose another --out."
                )

    def _write(self, name: str, content: bytes, made_from: Collection[str], kind: str = "") -> None:
        with self._outputs.writing(name, made_from, kind) as path:
            path.write_bytes(content)

    def _require(self, name: str, made_from: Collection[str], inputs: Collection[str]) -> None:
        if os.path.exists(path := self.path / name):
            if os.path.realpath(path) in inputs:
                raise UserError(f"{path} is an input, and would be replaced. Choose another --out.")
            if name in self._unchecked:
                raise UserError(
                    f"{path} is from version 0.1.0, which did not record what it wrote, so it may "
                    "have been corrected and is not replaced. Choose another --out, or move it."
                )
        self._outputs.require_replaceable(name, made_from)

    def _existing(self, kind: Format, sources: Sequence[Source]) -> Iterator[tuple[str, Source]]:
        """The files with a name that a source may give, which are too many to try one by one."""
        owners = {
            spelling: source
            for source in sources
            if source.kind in kind.sources
            for spelling in (source.stem(0), shortened(source.stem(0)))
        }
        self._outputs.require_folder(self.path / kind.folder.partition("/")[0])
        for start in glob.glob(kind.folder, root_dir=self.path) if kind.folder else [""]:
            for folder in {posixpath.dirname(stem) for stem in owners}:
                for file in _listed(self.path / start / folder):
                    if match := re.fullmatch(f"(?s)(.*){kind.ending}", file):
                        stem = posixpath.join(folder, match[1])
                        if source := owners.get(stem) or owners.get(first_stem(stem)):
                            yield Path(start, folder, file).as_posix(), source


def _listed(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
