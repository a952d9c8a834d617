"""The probe's thread, made so that a job cannot notice it."""

from __future__ import annotations

import os
import signal
from _thread import allocate_lock, get_native_id, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from time import sleep

INTERVAL_S = 0.25
_STOP_WITHIN_S = 2.0


class Ticker:
    """Calls `tick` a few times a second, from its creation until `stop`.

    It is no `threading.Thread`, because jobs join or count all of those.
    """

    def __init__(self, tick: Callable[[], None]) -> None:
        self.tid = 0
        self._tick = tick
        self._go_on = allocate_lock()
        self._running = allocate_lock()
        self._go_on.acquire()
        self._running.acquire()
        # A thread inherits its mask. With all blocked, no signal for the job is delivered to it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            start_new_thread(self._run, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _run(self) -> None:
        self.tid = get_native_id()
        try:
            while not self._go_on.acquire(timeout=INTERVAL_S):
                with suppress(Exception):
                    self._tick()
        finally:
            self._running.release()

    def stop(self) -> None:
        self._go_on.release()
        if get_native_id() == self.tid or not self._running.acquire(timeout=_STOP_WITHIN_S):
            return
        # Python 3.12 warns about a fork by the kernel's count of threads, which lags behind.
        for _ in range(200):
            if not os.path.exists(f"/proc/self/task/{self.tid}"):
                break
            sleep(0.0001)
