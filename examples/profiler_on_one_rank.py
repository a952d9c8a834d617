"""Only rank 0 profiles, and its trace callback gathers from all ranks. The job deadlocks.

hangscope launch -n 3 examples/profiler_on_one_rank.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import profile, schedule


def share_timings(profiler):
    own = sum(event.self_cpu_time_total for event in profiler.key_averages())
    timings = [None] * dist.get_world_size()
    dist.all_gather_object(timings, own)
    print("CPU time of each rank:", timings)


def main():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(32, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    profiler = None
    if dist.get_rank() == 0:
        plan = schedule(wait=3, warmup=1, active=2, repeat=1)
        profiler = profile(schedule=plan, on_trace_ready=share_timings)
        profiler.start()
    for _ in range(20):
        loss = model(torch.randn(16, 32)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if profiler:
            profiler.step()
    dist.barrier()  # On gloo, an exit straight after backward now and then aborts or deadlocks.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
