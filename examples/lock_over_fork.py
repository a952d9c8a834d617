"""Rank 1 forks its DataLoader worker while a thread holds a lock, which the worker then needs.

hangscope launch -n 3 --timeout 5 examples/lock_over_fork.py
"""

import threading
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

cache_lock = threading.Lock()


def load(indices):
    with cache_lock:
        return torch.randn(len(indices), 8)


def warm_cache(started):
    with cache_lock:
        started.set()
        time.sleep(1)


def main():
    dist.init_process_group("gloo")
    if dist.get_rank() == 1:
        started = threading.Event()
        threading.Thread(target=warm_cache, args=(started,)).start()
        started.wait()
    loader = DataLoader(
        range(64), 8, num_workers=1, collate_fn=load, multiprocessing_context="fork"
    )
    for batch in loader:
        dist.all_reduce(batch)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
