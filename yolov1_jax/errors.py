"""The one exception that the command line shows without a traceback."""

import math


class UserError(ValueError):
    """A mistake in the user's input. The message names the place, the cause and the remedy."""


def require_at_least(minimum: float, section: str, **fields: float) -> None:
    for name, value in fields.items():
        if not minimum <= value < math.inf:
            raise UserError(f"{section}.{name} must be at least {minimum}, got {value}")


def require_share(section: str, below: float = math.inf, **fields: float) -> None:
    """Each field lies in [0, 1], and under `below` where that is given."""
    for name, value in fields.items():
        if not (0 <= value <= 1 and value < below):
            top = "1" if below > 1 else f"under {below}"
            raise UserError(f"{section}.{name} must be from 0 to {top}, got {value}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")
