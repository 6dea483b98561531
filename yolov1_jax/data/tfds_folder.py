"""TFDS's data folder, on a disk or in a bucket: finding a year of VOC there, or preparing it."""

import contextlib
import importlib.util
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import fsspec

from yolov1_jax.data.cache import digest
from yolov1_jax.data.tfds_builder import NAME, VERSION, build
from yolov1_jax.data.tfds_claim import claiming
from yolov1_jax.data.tfds_download import ARCHIVES, Archive, download
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.storage import cache_folder, in_bucket

logger = logging.getLogger(__name__)

_INFO = "dataset_info.json"  # a folder that has it is whole


class DataFolder:
    def __init__(self, place: str) -> None:
        self._in_bucket = in_bucket(place)
        self._failures: tuple[type[Exception], ...] = (OSError,)
        if self._in_bucket:
            if not (place.startswith("gs://") and importlib.util.find_spec("gcsfs")):
                raise UserError(
                    f"TFDS_DATA_DIR={place} must be a local folder, or a gs:// bucket after "
                    "pip install 'yolov1-jax[gcs]'"
                )
            from gcsfs.retry import HttpError

            self._failures += (HttpError,)
        self._root = place.rstrip("/") if self._in_bucket else str(Path(place).expanduser())
        # Other hosts write here too, so no listing may be remembered.
        self._files, _ = fsspec.url_to_fs(self._root, use_listings_cache=False)
        on_disk = cache_folder() / "tfds" / digest(self._root) if self._in_bucket else self._root
        self._on_disk = Path(on_disk)

    def prepared(self, year: str) -> Path:
        """A folder on this machine that TFDS can read the year from."""
        try:
            if not (folder := self._find(year)):
                with self._lock(year), self._claim(year):
                    folder = self._find(year) or self._prepare(year)
            return self._copy(folder, year) if self._in_bucket else Path(folder)
        except self._failures as error:
            raise UserError(
                f"TFDS_DATA_DIR={self._root} cannot be used ({type(error).__name__}: {error}). "
                "Check that it exists, has room and may be written, or set another."
            ) from error

    def _find(self, year: str) -> str | None:
        """The newest version that stock TFDS prepared, or else this project's own."""
        for home in (f"{self._root}/{name}/{year}" for name in ("voc", NAME)):
            for version in sorted(self._names(home), reverse=True):
                folder = f"{home}/{version}"
                if re.fullmatch(r"[\d.]+", version) and self._files.exists(f"{folder}/{_INFO}"):
                    return folder
        return None

    def _prepare(self, year: str) -> str:
        folder, work = f"{self._root}/{NAME}/{year}/{VERSION}", self._on_disk / NAME / f".{year}"
        logger.info("Preparing VOC%s in %s. This happens once.", year, self._root)
        archives = {key: self._archive(item, year, work) for key, item in ARCHIVES[year].items()}
        built = work / "built"
        shutil.rmtree(built, ignore_errors=True)  # a killed command's
        try:
            build(year, archives, built)
            if self._in_bucket:
                for file in sorted(built.iterdir(), key=lambda file: file.name == _INFO):
                    self._files.put_file(str(file), f"{folder}/{file.name}")
            else:
                Path(folder).parent.mkdir(exist_ok=True)
                built.rename(folder)
        finally:
            shutil.rmtree(built, ignore_errors=True)
        shutil.rmtree(work)
        return folder

    def _archive(self, archive: Archive, year: str, work: Path) -> Path:
        """One that the user supplied is taken as it is."""
        manual = f"{self._root}/downloads/manual"
        supplied = f"{manual}/{archive.name}"
        if not self._files.exists(supplied):
            try:
                return download(archive, year, work)
            except UserError as error:
                raise UserError(
                    f"{error}\nRun the command again later. Or fetch the archive by hand and put "
                    f"it unopened in {manual}, or pass an unpacked devkit: --data PATH/VOCdevkit."
                ) from error
        if not self._in_bucket:
            return Path(supplied)
        copy = work / "manual" / archive.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        self._files.get_file(supplied, str(copy))
        return copy

    def _copy(self, folder: str, year: str) -> Path:
        """Records are read many times and in any order, which a bucket is too slow for."""
        copy = self._on_disk / year / digest(folder, self._files.cat_file(f"{folder}/{_INFO}"))
        with self._lock(year):
            if not (copy / _INFO).exists():
                logger.info("Copying %s to %s. This happens once.", folder, copy)
                unfinished = copy.with_name("unfinished")
                shutil.rmtree(copy.parent, ignore_errors=True)  # copies of what has since changed
                unfinished.mkdir(parents=True)
                for name in self._names(folder):
                    self._files.get_file(f"{folder}/{name}", str(unfinished / name))
                unfinished.rename(copy)
        return copy

    def _names(self, folder: str) -> list[str]:
        paths = self._files.ls(folder, detail=False) if self._files.exists(folder) else []
        return [name for path in paths if (name := path.rpartition("/")[2])]

    @contextlib.contextmanager
    def _lock(self, year: str) -> Iterator[None]:
        """Keep this machine's other processes out. The lock goes with a killed process."""
        lock = filelock.FileLock(self._on_disk / NAME / f".{year}.lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            logger.info("Waiting for another process, which is preparing VOC%s.", year)
            held = lock.acquire()
        with held:
            yield

    def _claim(self, year: str) -> contextlib.AbstractContextManager[None]:
        """Keep other hosts out of a bucket."""
        if not self._in_bucket:
            return contextlib.nullcontext()
        claim = f"{self._root}/{NAME}/.{year}.claim"
        return claiming(self._files, claim, lambda: self._find(year) is not None)
