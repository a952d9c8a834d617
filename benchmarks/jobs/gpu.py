"""The jobs of gpu_check.py. usage: gpu.py NAME"""

import os
import sys
import time

import torch
import torch.distributed as dist


def train(steps: int) -> None:
    model = torch.nn.Linear(512, 512, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        model(torch.ones(64, 512, device="cuda")).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()


def join() -> None:
    rank = int(os.environ["LOCAL_RANK"])
    if torch.cuda.device_count() < int(os.environ["WORLD_SIZE"]):
        os.environ["NCCL_HOSTID"] = f"rank{rank}"  # NCCL refuses two ranks of a host on one GPU.
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl")
    dist.all_reduce(torch.ones(8, device="cuda"))
    torch.cuda.synchronize()


def keep_gpu_busy(seconds: float) -> None:
    began = time.monotonic()
    torch.cuda._sleep(10**9)
    torch.cuda.synchronize()
    torch.cuda._sleep(int(10**9 * seconds / (time.monotonic() - began)))


def profiling() -> None:
    train(30)


def long_kernel() -> None:
    join()
    train(3)
    keep_gpu_busy(15)
    torch.cuda.synchronize()
    dist.destroy_process_group()


def graph_capture() -> None:
    join()
    train(3)
    graph, total = torch.cuda.CUDAGraph(), torch.ones(8, device="cuda")
    with torch.cuda.graph(graph):
        total += 1
        dist.all_reduce(total)
        time.sleep(4)  # hangscope looks at a pause this long, and must not spoil the capture.
        total *= 2
    graph.replay()
    assert total.tolist() == [4.0] * 8, total
    del graph
    dist.destroy_process_group()


def endless_kernel() -> None:
    join()
    train(3)
    keep_gpu_busy(86400)
    total = torch.ones(8, device="cuda")
    dist.all_reduce(total)
    total.sum().item()


def mismatch() -> None:
    join()
    part = torch.ones(1 << 20, device="cuda")
    if dist.get_rank() == 2:
        dist.broadcast(part, 0)
    else:
        dist.all_reduce(part)
    torch.cuda.synchronize()
    dist.barrier()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
