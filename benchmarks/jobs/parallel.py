"""Eight ranks in tensor, pipeline and data parallel groups, of which rank 5 gets stuck.

usage: parallel.py FOLDER. Each rank leaves its flight recorder's dump there.
"""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 66


def dump() -> None:
    content = torch._C._distributed_c10d._dump_fr_trace(True, True, False)
    Path(sys.argv[1], f"rank_{dist.get_rank()}").write_bytes(content)


def reduce_over(group: dist.ProcessGroup) -> None:
    dist.all_reduce(torch.ones(64), group=group)


def main() -> None:
    dist.init_process_group("gloo")
    groups = [
        dist.new_subgroups_by_enumeration(
            [[rank, rank | bit] for rank in range(8) if not rank & bit], group_desc=name
        )[0]
        for name, bit in (("tensor", 1), ("pipeline", 2), ("data", 4))
    ]
    for step in range(STEPS + 1):
        if step == STEPS:
            threading.Timer(1.0, dump).start()
            if dist.get_rank() == 5:
                os.read(os.pipe()[0], 1)
        for group in groups:
            reduce_over(group)
    time.sleep(999)


main()
