"""The one way in which a command writes a file, and the one rule for what it may replace.

A file is replaced only if the same command wrote it, from sources that are all among the present
ones, and nobody has changed it since. A hidden ledger in the folder remembers that.
"""

import contextlib
import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.runtime.storage import in_bucket, replacing

LEDGER = ".yolov1-outputs"
_FIRST_RECORD = ".predicted"


class Entry(NamedTuple):
    """One version of one file, as a line of the ledger."""

    name: str  # from the ledger's folder, with forward slashes
    command: str
    sources: list[str]
    sha256: str
    kind: str  # "drawing" for a copy of an image with boxes on it, which no dataset should read


def read_ledger(folder: epath.PathLike) -> list[Entry]:
    """Oldest first. A line that a killed command left unfinished vouches for nothing."""
    ledger, entries = epath.Path(folder) / LEDGER, []
    for line in ledger.read_bytes().splitlines() if ledger.exists() else ():
        with contextlib.suppress(TypeError, ValueError):
            entries.append(Entry(**json.loads(line)))
    return entries


def read_first_record(folder: os.PathLike[str]) -> set[str]:
    """The files that `predict` of release 0.1.0 wrote. It kept neither sources nor checksums."""
    record, names = epath.Path(folder) / _FIRST_RECORD, set()
    for line in record.read_bytes().splitlines() if os.path.isfile(record) else ():
        with contextlib.suppress(ValueError):
            names.add(str(json.loads(line)))
    return names


class Outputs:
    """The files that one command writes under one folder."""

    def __init__(self, folder: epath.PathLike, command: str, option: str = "--out") -> None:
        self.folder = epath.Path(folder)
        self._command, self._option = command, option
        self._lock = threading.Lock()
        self._versions: dict[str, list[Entry]] = defaultdict(list)
        for entry in read_ledger(folder):
            self._versions[entry.name].append(entry)

    def sources_of(self, name: str) -> list[str] | None:
        """What a file was made from, if this command wrote it and nobody has changed it."""
        path, ours = self.folder / name, self._ours(name)
        if not ours or not path.exists() or path.is_dir() or os.path.islink(path):
            return None
        checksum = _sha256(path)
        return next((entry.sources for entry in reversed(ours) if entry.sha256 == checksum), None)

    def require_replaceable(self, name: str, sources: Collection[str] = ()) -> None:
        """Call this for every output before the work starts."""
        path = self.folder / name
        if not (path.exists() or os.path.islink(path)):
            self.require_folder(path.parent)
            return
        if (earlier := self.sources_of(name)) is None:
            foreign = f"was not written by `yolov1 {self._command}`"
            cause = "has been changed since it was written" if self._ours(name) else foreign
        elif others := set(earlier).difference(sources):
            cause = f"was made from {min(others)}"
        else:
            return
        raise UserError(
            f"{path} {cause}, so it is not replaced. Choose another {self._option}, "
            "or move that file away."
        )

    @contextlib.contextmanager
    def writing(
        self, name: str, sources: Collection[str] = (), kind: str = "", durable: bool = False
    ) -> Iterator[epath.Path]:
        """A path to write to. It takes the place of `name` only if the block succeeds.

        `sources` is read after the block, which may therefore fill it as it goes.
        """
        with replacing(self.folder / name, durable) as unfinished:
            yield unfinished
            self.require_replaceable(name, sources)  # it may have been edited meanwhile
            # Recorded first, so that a kill in between leaves either version ours.
            self._record(Entry(name, self._command, sorted(sources), _sha256(unfinished), kind))

    def adopt(self, name: str) -> None:
        """Take a file as this command's, where the caller knows that by other means."""
        if (path := self.folder / name).exists():
            self._record(Entry(name, self._command, [], _sha256(path), ""))

    def remove(self, name: str, sources: Collection[str] = ()) -> None:
        """Delete an outdated output, under the rule for replacing it."""
        self.require_replaceable(name, sources)
        (self.folder / name).unlink(missing_ok=True)

    def require_folder(self, path: epath.PathLike) -> None:
        """Refuse, if a file is in the way of this folder."""
        folder = epath.Path(path)
        while not (in_bucket(folder) or os.path.isdir(folder) or folder == folder.parent):
            if os.path.lexists(folder):
                raise UserError(
                    f"{folder} is a file, where a folder is needed. Choose another {self._option}."
                )
            folder = folder.parent

    def _ours(self, name: str) -> list[Entry]:
        return [entry for entry in self._versions.get(name, ()) if entry.command == self._command]

    def _record(self, entry: Entry) -> None:
        ledger, line = self.folder / LEDGER, f"\n{json.dumps(entry._asdict())}".encode()
        with self._lock:
            if self._versions[entry.name][-1:] == [entry]:
                return
            if in_bucket(ledger):  # an object cannot grow
                ledger.write_bytes((ledger.read_bytes() if ledger.exists() else b"") + line)
            else:
                with open(ledger, "ab") as file:
                    file.write(line)
            self._versions[entry.name].append(entry)


def _sha256(path: epath.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]
