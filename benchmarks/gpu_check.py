"""What only a GPU can show. Run it with a Python that has hangscope and a CUDA build of torch."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import ENVIRONMENT, JOBS, PYTHON, ROOT, torchrun

OUT = ROOT / "hangscope-out" / "gpu-check"
Report = dict[str, Any]


def finished(report: Report, folder: Path) -> bool:
    return bool(report["outcome"] == "finished")


def has_kernels(report: Report, folder: Path) -> bool:
    traces = [json.loads(path.read_text()) for path in folder.glob("traces/ranks/*.json")]
    events = [event for trace in traces for event in trace["traceEvents"]]
    return finished(report, folder) and any(event.get("cat") == "kernel" for event in events)


def shows_the_wait(report: Report, folder: Path) -> bool:
    return report["outcome"] == "hang" and ".item()" in (folder / "report.txt").read_text()


def blames(rank: int, kind: str) -> Callable[[Report, Path], bool]:
    def holds(report: Report, folder: Path) -> bool:
        if report["outcome"] != "hang":
            return False
        finding = report["findings"][0]
        return finding["kind"] == kind and [c["rank"] for c in finding["culprits"]] == [rank]

    return holds


@dataclass(frozen=True)
class Check:
    job: str
    ranks: int
    options: str
    holds: Callable[[Report, Path], bool]


CHECKS = (
    Check("profiling", 1, "--profile", has_kernels),
    Check("long_kernel", 1, "--timeout=5", finished),
    Check("graph_capture", 1, "--timeout=30 --profile", finished),
    Check("endless_kernel", 1, "--timeout=10", shows_the_wait),
    Check("mismatch", 3, "--timeout=60", blames(2, "collective-mismatch")),
)


def passes(check: Check) -> bool:
    folder = OUT / check.job
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    options = [f"--out={folder}", "--deadline=2m", *check.options.split()]
    job = [*torchrun(check.ranks), str(JOBS / "gpu.py"), check.job]
    with open(folder / "output.log", "wb") as log:
        command = [PYTHON, "-m", "hangscope", "run", *options, *job]
        subprocess.run(command, env=ENVIRONMENT, stdout=log, stderr=log)
    report = folder / "report.json"
    passed = report.exists() and check.holds(json.loads(report.read_text()), folder)
    print(f"{check.job:16}{'passed' if passed else f'FAILED: see {folder}'}", flush=True)
    return passed


def main() -> None:
    try:
        import torch
    except ImportError:
        print(f"Skipped: {PYTHON} has no torch. Choose another: make gpu-check PYTHON=...")
        return
    if not torch.cuda.is_available():
        print(f"Skipped: torch {torch.__version__} sees no GPU.")
        return
    print(
        f"torch {torch.__version__}, {torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    )
    failed = [check for check in CHECKS if not passes(check)]
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
