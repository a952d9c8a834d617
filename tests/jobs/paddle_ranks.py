"""Paddle ranks. usage: paddle_ranks.py healthy|sleeps|uneven|both_receive|stuck_worker"""

import sys
import time

import paddle
import paddle.distributed as dist

fault = sys.argv[1]


class Data(paddle.io.Dataset):
    def __len__(self):
        return 24 if (fault, rank) == ("uneven", 1) else 32

    def __getitem__(self, index):
        if (fault, rank, index) == ("stuck_worker", 1, 20):
            time.sleep(999)  # blamed for stuck_worker
        return paddle.to_tensor([float(index)] * 8).numpy()


dist.init_parallel_env()
rank = dist.get_rank()
model = paddle.DataParallel(paddle.nn.Linear(8, 4))
optimizer = paddle.optimizer.AdamW(parameters=model.parameters())
loader = paddle.io.DataLoader(Data(), batch_size=4, num_workers=int(fault == "stuck_worker"))
for step, batch in enumerate(loader):
    if (fault, rank, step) == ("sleeps", 1, 5):
        time.sleep(999)  # blamed for sleeps
    with model.no_sync():
        model(batch).mean().backward()
    model(batch).mean().backward()
    optimizer.step()
    optimizer.clear_grad()
token = paddle.zeros([1])
if fault == "both_receive" and rank < 2:
    dist.recv(token, 1 - rank)  # blamed for both_receive
dist.barrier()  # blamed for uneven
print("trained", rank)
