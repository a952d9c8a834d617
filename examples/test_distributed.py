"""The first test hangs and fails with its diagnosis. The second one still runs.

pytest --hang-timeout 30 examples/test_distributed.py
"""

import subprocess
import sys
from pathlib import Path

import pytest


def torchrun(script):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    options = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run([*launcher, *options, Path(__file__).with_name(script)])


def test_ring_exchange():
    assert torchrun("send_before_recv.py").returncode == 0


@pytest.mark.hangscope(deadline="5m")
def test_training():
    assert torchrun("healthy.py").returncode == 0
