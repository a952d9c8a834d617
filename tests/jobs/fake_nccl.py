"""Ranks whose groups pose as NCCL, since there may be no GPU: gloo, with NCCL's counters and dump.

usage: fake_nccl.py device|mismatch|capturing. Each rank then spins, as it would in `.item()`.
"""

import contextlib
import ctypes
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist


def main(rank, scenario):
    # How many collectives this rank has enqueued and completed, and the name of its last.
    enqueued, completed, name = {
        "device": (5, 4, "all_reduce") if rank == 1 else (6, 5, "all_reduce"),
        "mismatch": (5, 4, "broadcast" if rank == 1 else "all_reduce"),
        "capturing": (4, 4, "all_reduce") if rank == 1 else (5, 4, "all_reduce"),
    }[scenario]

    def dump(entries, stacks, only_active):
        status = {"last_enqueued_collective": enqueued, "last_completed_collective": completed}
        content = {"version": "2.10", "pg_config": {}, "pg_status": {"7": status}}
        if entries:
            if scenario == "capturing":
                os.write(1, b"the capture was broken\n")
            content["entries"] = [
                {
                    "process_group": ("0", "default_pg"),
                    "pg_id": 7,
                    "collective_seq_id": position,
                    "profiling_name": f"nccl:{name if position == enqueued else 'all_reduce'}",
                    "retired": position <= completed,
                }
                for position in range(1, enqueued + 1)
            ]
        return pickle.dumps(content)

    torch._C._distributed_c10d._dump_nccl_trace = dump
    dist.ProcessGroupGloo.name = lambda _: "nccl"
    dist.ProcessGroupGloo.uid = 7
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    if scenario == "capturing":
        with contextlib.suppress(Exception):  # There is no CUDA, but the probe has seen it begin.
            torch.cuda.CUDAGraph.capture_begin(None)
    if enqueued == completed:
        time.sleep(999)
    spin()


def spin():
    """In native code that has released the GIL, and at one line."""
    libc, lock = ctypes.CDLL(None), ctypes.c_int()
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    libc.pthread_spin_lock(ctypes.byref(lock))


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=3, start_method="fork")
