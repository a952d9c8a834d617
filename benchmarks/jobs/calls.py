"""Prints what the calls on a step's path cost, in microseconds. To be run under hangscope."""

import json
import sys
import timeit
from collections.abc import Callable

import torch

import hangscope


def cost_us(call: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=40)) / number * 1e6


optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
beat_us, watched_us = cost_us(hangscope.beat, 100_000), cost_us(optimizer.step, 2000)
sys.modules["_hangscope_probe"].uninstall()
print(json.dumps({"beat_us": beat_us, "hook_us": watched_us - cost_us(optimizer.step, 2000)}))
