"""What the user asked for. A duration of 0 is off."""

from typing import Literal

from msgspec import Struct

OnHang = Literal["kill", "report", "restart"]


class Options(Struct, frozen=True, kw_only=True):
    timeout_s: float = 300.0
    busy_timeout_s: float = 3600.0
    deadline_s: float = 0.0
    on_hang: OnHang = "kill"
    kill_after_s: float = 5.0
    profile: bool = False
    out: str | None = None
    junit: str | None = None
    notify: str | None = None
