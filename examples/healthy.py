"""A job that finishes. Its profiler traces are saved, and nothing else is said.

hangscope launch -n 3 examples/healthy.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(32, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 51):
        loss = model(torch.randn(16, 32)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    dist.barrier()  # On gloo, an exit straight after backward now and then aborts or deadlocks.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
