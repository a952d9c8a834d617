"""The private folder that the supervisor shares with its probes, and the way to it."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hangscope import _probe
from hangscope._model.errors import HangscopeError
from hangscope._model.options import Options
from hangscope._observe import procfs

PREFIX = "hangscope-"
_SITE = "site"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls) -> "Workspace":
        try:
            # PYTHONPATH cannot name a folder with a colon.
            parent = "/tmp" if os.pathsep in tempfile.gettempdir() else None
            return cls(Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).absolute())
        except OSError as error:
            raise HangscopeError(f"Cannot make a temporary folder: {error}. Set TMPDIR.") from None

    def probe_settings(self, options: Options) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "profile": options.profile,
            "ptracer": os.getpid() if procfs.ptrace_scope() == 1 else 0,
        }

    def inject(self, options: Options, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns the environment in which every Python process loads the probe."""
        source = Path(_probe.__file__).parent
        call = f"\n\nenter({str(source)!a}, {self.probe_settings(options)!a})\n"
        site = self.folder / _SITE
        try:
            site.mkdir()
            (site / "sitecustomize.py").write_text((source / "sitecustomize.py").read_text() + call)
            (self.folder / _probe.STACK_FILE).touch()
        except OSError as error:
            raise HangscopeError(f"Cannot write in {self.folder}: {error.strerror}.") from None
        changed = dict(environment)
        changed["PYTHONPATH"] = os.pathsep.join(
            filter(None, (str(site), changed.get("PYTHONPATH")))
        )
        if options.profile:  # Kineto would log two lines for every window.
            changed.setdefault("KINETO_LOG_LEVEL", "6")
        return changed

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
