"""Names the rank, the line and the cause when a distributed job hangs."""

from hangscope._api import HangError, beat, section, watch

__all__ = ["HangError", "beat", "section", "watch"]
