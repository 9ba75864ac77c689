"""The click model through torch.compile, which needs a C++ compiler.

    shardline launch --servers 2 --trainers 2 -- python click_compiled.py

It learns a generated log.
"""

import torch
from click_model import DIM, ClickModel, generate_log, report, split_log
from torch.utils.data import DataLoader

import shardline

worker = shardline.init()
own, test = split_log(generate_log(), worker)
loader = DataLoader(own, batch_size=64, shuffle=True, drop_last=True)

model = ClickModel(shardline.nn.Embedding("category", DIM))
optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.003))
compiled = torch.compile(model)

for batch in loader:
    compiled(*batch).backward()
    optimizer.step()
optimizer.join()
report(model, test, worker)
