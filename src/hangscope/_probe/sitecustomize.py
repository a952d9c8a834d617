"""The way into a job's interpreter.

The supervisor copies this file into a folder of its own on PYTHONPATH, and appends a call of
`enter` with the run's settings. They travel here because some launchers forward only the
environment variables that start with PYTHON.
"""

import os
import sys


def enter(probe_folder: str, settings: "dict[str, object]") -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:  # noqa: SIM105 - importing contextlib would slow every interpreter's start
        _load_probe(probe_folder, settings)
    except Exception:
        pass
    _chain()


def _load_probe(folder: str, settings: "dict[str, object]") -> None:
    """Load the probe by file name, since hangscope need not be installed here."""
    name = "_hangscope_probe"
    if name in sys.modules:  # An inner `hangscope run` came first, and it keeps the process.
        return
    # importlib.util would import half a dozen modules; its frozen half is already loaded.
    spec = sys.modules["_frozen_importlib_external"].spec_from_file_location(
        name, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    module = sys.modules["_frozen_importlib"].module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
    module.install(settings)


def _chain() -> None:
    """Run the `sitecustomize` that this one hides, and let it have the name."""
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
