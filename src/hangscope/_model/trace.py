"""As much of a Chrome trace as merging needs."""

from msgspec import Raw, Struct, field


class Event(Struct, omit_defaults=True, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    # In microseconds.
    ts: float | None = None
    dur: float | None = None
    args: Raw = Raw(b"{}")


class Trace(Struct):
    events: list[Event] = field(default=[], name="traceEvents")
    base_ns: int = field(default=0, name="baseTimeNanoseconds")
