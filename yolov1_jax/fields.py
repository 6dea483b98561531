"""Nested frozen dataclasses as flat `a.b` fields, for JSON and the command line."""

import dataclasses
import difflib
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from yolov1_jax.errors import UserError, require_choice

T = TypeVar("T")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def flatten(values: Any) -> dict[str, Any]:
    """A dataclass, or the nested dictionary of one, as {"a.b": value}."""
    nested = values if isinstance(values, Mapping) else dataclasses.asdict(values)
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def replace_fields(base: T, changes: Mapping[str, Any]) -> T:
    """`base` with some flat fields changed. Text is converted to each field's type."""
    known = list(flatten(base))
    for name in changes:
        if name not in known:
            close = [field for field in known if name in field.split(".")]
            close = close or difflib.get_close_matches(name, known)
            hint = f"did you mean {' or '.join(close)}?" if close else "see docs/config.md"
            raise UserError(f"there is no field {name!r}; {hint}")
    return _replace(base, changes, prefix="")


def _replace(base: Any, changes: Mapping[str, Any], prefix: str) -> Any:
    replaced = {}
    for field, kind in typing.get_type_hints(type(base)).items():
        name, value = prefix + field, getattr(base, field)
        if not dataclasses.is_dataclass(kind):
            # An unchanged value too, since nothing else checks the types in a config file.
            replaced[field] = _convert(name, str(changes.get(name, value)), kind)
        elif type(value) is kind:
            replaced[field] = _replace(value, changes, f"{name}.")
        else:
            raise UserError(f"{name} must be given as {kind.__name__}(...), got {value!r}")  # type: ignore[union-attr]
    return dataclasses.replace(base, **replaced)


def _convert(name: str, text: str, kind: Any) -> Any:
    if typing.get_origin(kind) is Literal:
        require_choice(name, text, typing.get_args(kind))
        return text
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{name} must be {wanted}, got {text!r}") from None
