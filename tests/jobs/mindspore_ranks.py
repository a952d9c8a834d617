"""MindSpore ranks. usage: mindspore_ranks.py eager|jit healthy|sleeps|profiled|stuck_callback"""

import sys
import threading
import time

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.communication import get_rank, init
from mindspore.profiler import ProfilerActivity, profile, schedule

mode, fault = sys.argv[1:]
ms.set_device("CPU")
init("mccl")
rank = get_rank()
model = nn.Dense(8, 4)
optimizer = nn.SGD(model.trainable_params(), 0.01)
all_reduce = ops.AllReduce()


def loss_of(batch):
    return model(batch).mean()


gradients_of = ms.value_and_grad(loss_of, None, optimizer.parameters)


def train_step(batch):
    loss, gradients = gradients_of(batch)
    optimizer(gradients)
    return all_reduce(loss.reshape(1))


def on_trace_ready(_):
    print("the callback fired")
    if fault == "stuck_callback":
        threading.Event().wait()  # blamed


step = ms.jit(train_step) if mode == "jit" else train_step
profiler = None
if fault in ("profiled", "stuck_callback") and rank == 1:
    plan = schedule(wait=1, warmup=1, active=2, repeat=1)
    profiler = profile([ProfilerActivity.CPU], schedule=plan, on_trace_ready=on_trace_ready)
for number in range(12):
    if (fault, rank, number) == ("sleeps", 1, 6):
        time.sleep(999)  # blamed
    step(ms.Tensor(np.ones((2, 8), np.float32))).asnumpy()
    if profiler:
        profiler.step()
if profiler:
    profiler.stop()
print("trained", rank)
