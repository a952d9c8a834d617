"""What passes between a watched block and its supervisor, as files in their workspace."""

import json
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from hangscope._model.storage import encode_loosely

# Ignored by default, so it does no harm if it comes just after the block has been left.
HANG_SIGNAL = signal.SIGURG
SUFFIX = ".watch"

T = TypeVar("T")
# A time as the kernel dates processes, and the last pid handed out, for those of the same tick.
Moment = tuple[float, int]
Spans = tuple[tuple[Moment, Moment], ...]


class TestCase(Struct, frozen=True, kw_only=True):
    """A block that is a phase of a test. pytest tells of its hang, if it survives it."""

    __test__ = False

    name: str
    # Where to write its JUnit entry if pytest itself has to be killed.
    junit: str | None


class WatchRecord(Struct, frozen=True, kw_only=True):
    number: int
    tid: int
    # The fields of Options that this block sets.
    options: dict[str, Any]
    entered_at: float
    # Only processes that were started since then, and in none of these times, may be ended.
    since: Moment
    spared: Spans = ()
    folder: str
    test: TestCase | None = None


class Alarm(Struct, frozen=True, kw_only=True):
    report: dict[str, Any]
    brief: str
    text: str
    supervisor: int
    kill_after_s: float


class Mailbox:
    """Of one process."""

    def __init__(self, workspace: Path, pid: int) -> None:
        self._workspace = workspace
        self._stem = os.path.join(workspace, str(pid))

    def announce(self, records: Sequence[WatchRecord]) -> None:
        """The open blocks, outermost first."""
        # To rename over a file makes ext4 flush it, which a test suite would pay for each test.
        with suppress(FileNotFoundError):
            os.unlink(self._stem + SUFFIX)
        if records:
            _write(self._stem + SUFFIX, records)

    def records(self) -> list[WatchRecord]:
        return _read(self._stem + SUFFIX, list[WatchRecord]) or []

    def ring(self, number: int, alarm: Alarm) -> None:
        (self._workspace / "rung").touch()
        Path(f"{self._stem}.unsettled").touch()
        _write(f"{self._stem}.{number}.alarm", alarm)

    def has_alarm(self, number: int) -> bool:
        return os.path.exists(f"{self._stem}.{number}.alarm")

    def take_alarm(self, number: int) -> Alarm | None:
        """That it is gone tells the supervisor that the thread is back in Python."""
        alarm = _read(f"{self._stem}.{number}.alarm", Alarm)
        if alarm:
            with suppress(OSError):
                os.unlink(f"{self._stem}.{number}.alarm")
        return alarm

    def settle(self) -> None:
        """The supervisor has done all that it does about the hang."""
        Path(f"{self._stem}.unsettled").unlink(missing_ok=True)

    def is_unsettled(self) -> bool:
        return os.path.exists(f"{self._stem}.unsettled")

    @staticmethod
    def has_rung(workspace: Path) -> bool:
        return (workspace / "rung").exists()


def _write(path: str, content: object) -> None:
    with open(f"{path}.part", "w") as file:
        file.write(encode_loosely(content))
    os.rename(f"{path}.part", path)


def _read(path: str, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return msgspec.convert(json.load(file), kind)
    return None
