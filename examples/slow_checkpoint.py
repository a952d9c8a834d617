"""Rank 0 works for longer than --timeout while the others wait. That is a notice, not a hang.

hangscope launch -n 3 --timeout 3 examples/slow_checkpoint.py
"""

import tempfile
import time

import torch
import torch.distributed as dist


def save_checkpoint(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        with tempfile.TemporaryFile() as file:
            torch.save(torch.randn(1 << 18), file)


def main():
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        save_checkpoint(seconds=8)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
