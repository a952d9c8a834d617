"""Eight ranks that each take a million steps. Rank 0 prints a line after each tenth."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
for step in range(1, 1_000_001):
    optimizer.step()
    if step % 2000 == 0:
        dist.all_reduce(torch.ones(1))
    if step % 100_000 == 0 and dist.get_rank() == 0:
        print(step, flush=True)
dist.barrier()
dist.destroy_process_group()
