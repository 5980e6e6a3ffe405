"""Parameter validation. Each function raises `InputError` with the parameter's name and value."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real

from texbench._utils.errors import InputError

_UNBOUNDED = 1e9


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require `value` to be one of `choices`."""
    if isinstance(value, bool) or value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, got {value}")


def check_boolean(name: str, value: object) -> None:
    """Require `value` to be True or False."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, got {value}")


def check_integer(name: str, value: object, min_value: int, max_value: float = math.inf) -> None:
    """Require an integer from `min_value` to `max_value`, inclusive."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and min_value <= value <= max_value):  # type: ignore[operator]
        bounds = f">= {min_value}" if max_value == math.inf else f"from {min_value} to {max_value}"
        raise InputError(f"{name} must be an integer {bounds}, got {value}")


def check_positive(
    name: str, value: object, *, allow_zero: bool = False, max_value: float = _UNBOUNDED
) -> None:
    """Require `value`, the parameter `name`, to be a finite number in (0, `max_value`].

    `allow_zero` also accepts 0.
    """
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number <= max_value or (allow_zero and number == 0)):
        bounds = ">= 0" if allow_zero else "> 0"
        if max_value < _UNBOUNDED or number > max_value:
            bounds += f" and <= {max_value:g}"
        raise InputError(f"{name} must be a finite number {bounds}, got {value}")


def check_keys(section: str, keys: Iterable[str], valid_keys: Collection[str]) -> None:
    """Require each of `keys` of a config `section` to be in `valid_keys`."""
    for key in keys:
        if key not in valid_keys:
            choices = ", ".join(valid_keys) or "none"
            raise InputError(f"{key} is not a setting of {section}; valid settings: {choices}")
