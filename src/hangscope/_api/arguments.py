"""The arguments of `watch`, checked and named as the fields of Options."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hangscope._model.durations import parse_duration

T = TypeVar("T")

_DURATIONS = ("timeout", "busy_timeout", "deadline", "kill_after")
_NAMES = (*_DURATIONS, "on_hang", "profile", "profile_schedule", "out", "junit", "notify")
_TRUTHS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


def check_arguments(given: Mapping[str, object]) -> dict[str, Any]:
    if callable(given.get("timeout")):
        raise TypeError("to decorate a function, call it: @hangscope.watch()")
    return dict(_check(name, value, name) for name, value in given.items() if value is not None)


def from_environment() -> dict[str, Any]:
    found = []
    for name in _NAMES:
        variable = f"HANGSCOPE_{name.upper()}"
        if text := os.environ.get(variable):
            value = _TRUTHS.get(text.lower(), text) if name == "profile" else text
            found.append(_check(name, value, variable))
    return dict(found)


def check_duration(value: object, label: str) -> float:
    return _parsed(parse_duration, value, label)


def _parsed(parse: Callable[[object], T], value: object, label: str) -> T:
    try:
        return parse(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{label}: {error}") from None


def _check(name: str, value: object, label: str) -> tuple[str, Any]:
    if name in _DURATIONS:
        return f"{name}_s", check_duration(value, label)
    if name == "on_hang" and value not in ("kill", "report"):
        raise ValueError(f"{label}: a watch can 'kill' or 'report', not {value!r}")
    if name == "profile" and not isinstance(value, bool):
        raise TypeError(f"{label}: expected True or False, not {value!r}")
    if name == "profile_schedule":
        from hangscope._model.schedule import parse_schedule

        _parsed(parse_schedule, value, label)
    if name == "notify" and not isinstance(value, str):
        raise TypeError(f"{label}: expected a shell command, not {value!r}")
    if name in ("out", "junit"):
        if not isinstance(value, (str, os.PathLike)):
            raise TypeError(f"{label}: expected a path, not {value!r}")
        return name, os.path.abspath(os.fsdecode(value))
    return name, value
