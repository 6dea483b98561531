"""The folder that results go to. Only what an earlier prediction wrote there is replaced."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from yolov1_jax.errors import UserError

_RECORD = ".predicted"  # a JSON string a line: the files that prediction wrote


class OutFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--out {path} is a file. Name a folder.")
        record = self.path / _RECORD
        lines = record.read_text(errors="replace").splitlines() if record.exists() else []
        self._earlier = set(lines)
        self._real = os.path.realpath(self.path)

    def holds_result(self, path: str | Path) -> bool:
        if not self._earlier:
            return False
        relative = os.path.realpath(path).removeprefix(self._real + os.sep)
        return json.dumps(relative.replace(os.sep, "/")) in self._earlier

    def check(self, names: Iterable[str], inputs: Iterable[str] = ()) -> None:
        """Refuse, if writing any of `names` would lose an input or another file of the user's."""
        protected = set(map(os.path.realpath, inputs))
        for name in names:
            if not os.path.lexists(path := self.path / name):
                continue
            if os.path.realpath(path) in protected:
                raise UserError(f"{path} is an input, and would be replaced. Choose another --out.")
            if json.dumps(name) not in self._earlier:
                raise UserError(
                    f"{path} is not an earlier prediction, and would be replaced. "
                    "Move it, or choose another --out."
                )

    def claim(self, name: str) -> Path:
        """The path to write `name` to."""
        self.check([name])
        if json.dumps(name) not in self._earlier:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / _RECORD).open("a") as record:
                record.write(json.dumps(name) + "\n")
        return self.path / name
