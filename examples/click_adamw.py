"""The click model with PyTorch's AdamW, parameter groups, a scheduler and clipping.

    shardline launch --servers 2 --trainers 2 -- python click_adamw.py

It learns a generated log.
"""

import torch
from click_model import DIM, ClickModel, generate_log, report, split_log
from torch.utils.data import DataLoader

import shardline

worker = shardline.init()
own, test = split_log(generate_log(), worker)
loader = DataLoader(own, batch_size=64, shuffle=True)

model = ClickModel(shardline.nn.Embedding("category", DIM))
groups = [
    {"params": model.layers.parameters(), "weight_decay": 0.01},
    {"params": model.embedding.parameters(), "weight_decay": 0},
]
optimizer = worker.distribute(model, torch.optim.AdamW(groups))
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.005, 0.02], len(loader))

for batch in loader:
    optimizer.zero_grad()
    model(*batch).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    scheduler.step()
optimizer.join()
report(model, test, worker)
