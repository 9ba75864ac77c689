"""The click model in Lightning, whose DDP keeps the dense part.

    shardline launch --servers 2 --trainers 2 -- python click_lightning.py

It learns a generated log.
"""

import lightning
import torch
from click_model import DIM, ClickModel, generate_log, report, split_log
from torch.utils.data import DataLoader

import shardline

worker = shardline.init()


class Clicks(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = ClickModel(shardline.nn.Embedding("category", DIM))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = self.model(*batch)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        dense = torch.optim.AdamW(self.parameters(), lr=0.003)
        rows = shardline.optim.Adagrad(lr=0.05)
        return worker.distribute_embeddings(self, rows, dense_optimizer=dense)


own, test = split_log(generate_log(), worker)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=worker.trainers,
    max_epochs=1,
    gradient_clip_val=0.5,
    use_distributed_sampler=False,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(clicks := Clicks(), DataLoader(own, batch_size=64, shuffle=True))
report(clicks.model, test, worker)
