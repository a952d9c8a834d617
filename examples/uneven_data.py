"""The last rank has one batch less, and reaches the barrier while the others are in backward.

hangscope launch -n 3 examples/uneven_data.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main():
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    batches = torch.randn(5 * world_size - 1, 16, 32)
    model = DistributedDataParallel(torch.nn.Linear(32, 8))
    for batch in batches[rank::world_size]:
        model(batch).square().mean().backward()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
