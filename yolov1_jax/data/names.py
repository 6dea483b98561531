"""What the names of a dataset's files and folders say."""

import re
import unicodedata
import urllib.parse
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from yolov1_jax.data.images import IMAGE_SUFFIXES

# A path inside the folder, as its parts: `pathlib` would take most of the time on large datasets.
Entry: TypeAlias = tuple[str, ...]

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "训练", "训练集"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "验证", "验证集"], "val"),
    **dict.fromkeys(["test", "testing", "测试", "测试集"], "test"),
    "trainval": "trainval",
}
# Words that say what kind of file a folder holds, and nothing about which images.
_KIND_WORDS = frozenset(
    """ann anno annos annotation annotations anns coco data dataset dev files image images img imgs
    instances jpegimages jpg json label labels labeltxt list obj photos pictures png set split txt
    voc xml xmls yolo 图像 图片 标注 标签""".split()  # noqa: SIM905
)


def fold(name: str) -> str:
    """Windows ignores case, and macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", name).lower()


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def suffix(name: str) -> str:
    return name[len(stem(name)) :].lower()


def image_stem(name: str) -> str:
    return stem(name) if suffix(name) in IMAGE_SUFFIXES else name


def name_of(entry: Entry) -> str:
    """What an image and its label file have in common: `a` for A.jpg, a.txt and a.jpg.txt."""
    return fold(image_stem(stem(entry[-1])))


def before_upload(name: str) -> str:
    """Web tools such as Label Studio percent-encode a name, and put eight hex digits before it."""
    return re.sub(r"^[0-9a-f]{8}(-|__)(?=.)", "", urllib.parse.unquote(name))


def parts_of(written: str) -> Entry:
    """The parts of a path that was written on any computer."""
    parts = written.strip().strip("\"'").replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def telling_words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _KIND_WORDS]


@lru_cache(maxsize=4096)
def split_of_name(name: str) -> str | None:
    """The split in `valid`, `train2017` or `obj_Test_data`, and none in `test_tubes`."""
    words = telling_words(name)
    return _SPLIT_WORDS.get(words[-1]) if words else None


def split_of_path(parts: Iterable[str]) -> str | None:
    """The split that the innermost such folder names."""
    return next(filter(None, map(split_of_name, reversed(list(parts)))), None)


@lru_cache(maxsize=4096)
def place_of(folders: Entry) -> Entry:
    """A folder without the words for kinds of file: `labels/train` equals `train/images`."""
    places = []
    for name in map(fold, folders):
        digits = "".join(filter(str.isdigit, name))
        split, words = split_of_name(name), telling_words(name)
        places.append("".join([*words[:-1], split] if split else words) + digits)
    return tuple(filter(None, places))
