"""Every rank sends to its neighbour before it receives, so no send can finish.

hangscope launch -n 3 examples/send_before_recv.py
"""

import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    outgoing, incoming = torch.full((8,), float(rank)), torch.empty(8)
    dist.send(outgoing, dst=(rank + 1) % world_size)
    dist.recv(incoming, src=(rank - 1) % world_size)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
