"""The bug that hangscope began with: a PaddlePaddle job that hangs once its profiler is on.

Only rank 0 profiles, and its callback holds a collective that the other ranks never call.

    hangscope launch -n 3 --framework paddle examples/paddle_profiler_on_one_rank.py
"""

import paddle
import paddle.distributed as dist
from paddle.profiler import Profiler, ProfilerTarget


def wait_for_all_traces(profiler):
    profiler.export(f"rank{dist.get_rank()}.paddle_trace.json")
    dist.barrier()


def main():
    dist.init_parallel_env()
    model = paddle.DataParallel(paddle.nn.Linear(32, 8))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    profiler = None
    if dist.get_rank() == 0:
        profiler = Profiler(
            targets=[ProfilerTarget.CPU], scheduler=(3, 6), on_trace_ready=wait_for_all_traces
        )
        profiler.start()
    for _ in range(20):
        loss = model(paddle.randn([16, 32])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if profiler:
            profiler.step()
    if profiler:
        profiler.stop()


if __name__ == "__main__":
    main()
