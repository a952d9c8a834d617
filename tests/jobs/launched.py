"""Jobs whose library starts the ranks. usage: launched.py spawn|lightning|accelerate SCENARIO"""

import os
import sys

import steps
import torch
import torch.distributed as dist

launcher, scenario = sys.argv[1:3]


def spawned(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    steps.train(scenario, 15)


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            if (self.global_rank, index) == (1, 5):
                steps.fault(scenario)
            return self.layer(batch).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(40, 4), batch_size=2))


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    model = torch.nn.Linear(4, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for step in range(10):
        if (accelerator.process_index, step) == (1, 5):
            steps.fault(scenario)
        accelerator.backward(model(torch.ones(2, 4)).mean())
        optimizer.step()
    accelerator.end_training()


if __name__ == "__main__":
    if launcher == "spawn":
        assert "RANK" not in os.environ
        torch.multiprocessing.spawn(spawned, nprocs=2)
    else:
        {"lightning": with_lightning, "accelerate": with_accelerate}[launcher]()
