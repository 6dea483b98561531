"""Annotation files as text, XML, JSON or YAML, within limits and without running anything."""

import contextlib
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from yolov1_jax.data.annotations import Malformed
from yolov1_jax.data.folder import Options
from yolov1_jax.errors import UserError

MIB = 2**20
MAX_FILE_BYTES = 16 * MIB  # for one image's labels
MAX_LIST_BYTES = 256 * MIB
MAX_JSON_BYTES = 1024 * MIB
MAX_YAML_BYTES = MIB // 2
MAX_YAML_NESTING = 32

_KEY_WITHOUT_SPACE = re.compile(
    r"(?m)(?:^|\{) *(path|train|val|test|nc|names|\d+)(?::\S|\N{FULLWIDTH COLON})"
)
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")


def read_text(path: Path, options: Options, limit: int = MAX_FILE_BYTES) -> str:
    data, encoding = _read_bytes(path, limit), options.encoding
    try:
        if encoding and not options.first_rules and _is_plainly_utf8(data, encoding):
            raise UserError(
                f"{path} is valid UTF-8, and --encoding {encoding} would garble it. "
                "Save all annotation files in one encoding. UTF-8 needs no option."
            )
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        raise _wrong_encoding(path, encoding or "UTF-8") from error
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is unknown. Try gbk, utf-16 or cp1252.") from error
    if "\0" in text:  # UTF-16 without its mark passes for UTF-8
        raise _wrong_encoding(path, encoding or "UTF-8")
    return text.removeprefix("\ufeff")


def _is_plainly_utf8(data: bytes, stated: str) -> bool:
    """Beyond chance: a character or two of GBK often pass for accented letters in UTF-8."""
    text = data.decode(errors="replace")
    if (
        "\0" in text
        or text.encode() != data
        or (as_stated := data.decode(stated, "replace")) == text
    ):
        return False
    return max(text) >= "\u0800" or len(as_stated) == len(data)


def first_line(path: Path) -> str:
    """The ASCII of the first that is neither blank nor a comment: it tells the kind of file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        text = file.read(1024).decode("ascii", "ignore").replace("\0", "")
        return next((line for line in map(str.strip, text.splitlines()) if line[:1] not in "#"), "")
    return ""


def read_lines(
    path: Path, options: Options, limit: int = MAX_FILE_BYTES
) -> Iterator[tuple[int, str]]:
    """The stripped lines that are neither blank nor a comment, with their numbers."""
    lines = io.StringIO(read_text(path, options, limit), newline=None)
    for number, line in enumerate(map(str.strip, lines), start=1):
        if line and line[:2].strip() != "#":
            yield number, line


def read_xml(path: Path, options: Options) -> etree._Element:
    """The root element. Without `options.encoding`, the file's own declaration holds."""
    encoding = options.encoding
    data = read_text(path, options).encode() if encoding else _read_bytes(path, MAX_FILE_BYTES)
    return parse_xml(data, path, encoding)


def parse_xml(data: bytes, path: object, encoding: str | None = None) -> etree._Element:
    """With `encoding`, `data` has already been converted from it to UTF-8."""
    parser = etree.XMLParser(
        encoding="utf-8" if encoding else None,
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    body = data.lstrip()  # a declaration is only legal at the very start
    try:
        root = etree.fromstring(body, parser)
    except (etree.XMLSyntaxError, OSError) as error:
        if any("ENC" in entry.type_name for entry in parser.error_log):  # type: ignore[attr-defined]
            raise _wrong_encoding(path, encoding or "its declared encoding") from error
        cause = re.sub(r", line \d+, column \d+$", "", getattr(error, "msg", str(error)))
        if "Excessive depth" in cause:
            raise _too_deep(path) from error
        line = getattr(error, "lineno", None)
        raise Malformed(path, line, f"not valid XML ({cause}). Save it again.") from error
    if root.getroottree().docinfo.internalDTD is not None and b"<!ENTITY" in data:
        raise Malformed(path, None, "XML entities are never resolved. Write their text in place.")
    return root


def read_json(path: Path, options: Options) -> Any:
    text = read_text(path, options, MAX_JSON_BYTES)
    try:
        return json.loads(text)
    except RecursionError as error:
        raise _too_deep(path) from error
    except ValueError as error:
        line, cause = getattr(error, "lineno", None), getattr(error, "msg", error)
        raise Malformed(path, line, f"not valid JSON ({cause}). Export it again.") from error


def read_yaml(path: Path, options: Options) -> Any:
    """Lists, dicts and strings only: `no` and `007` stay as typed, and tags mean nothing."""
    text = read_text(path, options, MAX_YAML_BYTES).expandtabs(2).replace("\xa0", " ")
    # Between double quotes, YAML would take a Windows path's backslashes for escapes.
    text = re.sub(r'"(?:[A-Za-z]:|\.\.?)\\[^"\n]*"', lambda path: path[0].replace("\\", "/"), text)
    if not options.first_rules and (typo := _KEY_WITHOUT_SPACE.search(text)):
        advice = f"a space must follow a plain colon after `{typo[1]}`, as in `0: cat`. Correct it."
        raise Malformed(path, text.count("\n", 0, typo.end()) + 1, advice)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_NESTING:
                raise _too_deep(path)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = mark.line + 1 if mark else None
        raise Malformed(path, line, f"not valid YAML ({cause}). Correct it.") from error


def to_number(value: object) -> float | None:
    """A finite number, written with a decimal point or a decimal comma, or None."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """An image's size as a file gives it, or None where that is missing or 0×0."""
    sides = to_number(width) or 0, to_number(height) or 0
    return sides if min(sides) >= 1 else None


def is_set(flag: object) -> bool:
    """Whether a flag such as `difficult` or `iscrowd` is on, in any tool's spelling."""
    return to_number(flag) == 1 or (
        isinstance(flag, str) and flag.strip().lower() in ("true", "yes")
    )


def class_name(text: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        size = path.stat().st_size
        if size > limit:
            raise UserError(
                f"{path} holds {size / MIB:,.1f} MiB, past the limit of {limit / MIB:g} MiB for "
                "such a file. Split it, or move it out of the dataset."
            )
        return path.read_bytes()
    except OSError as error:
        raise Malformed(path, None, f"the file cannot be read ({error.strerror}).") from error


def _wrong_encoding(path: object, stated: str) -> UserError:
    return UserError(
        f"{path} is not written in {stated}. Save it as UTF-8, or name its encoding, "
        "such as --encoding gbk, --encoding utf-16 or --encoding cp1252."
    )


def _too_deep(path: object) -> UserError:
    return UserError(
        f"{path} is nested past the limit, far deeper than any annotation file. "
        "Export it again, or move it out of the dataset."
    )
