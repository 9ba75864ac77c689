"""The click model under DistributedDataParallel, with only its embedding on the pservers.

    shardline launch --servers 2 --trainers 2 -- python click_ddp.py

It learns a generated log.
"""

import torch
from click_model import DIM, ClickModel, generate_log, report, split_log
from torch.utils.data import DataLoader

import shardline

worker = shardline.init()  # first, as a pserver never returns from it
torch.distributed.init_process_group("gloo")
own, test = split_log(generate_log(), worker)
loader = DataLoader(own, batch_size=64, shuffle=True)

model = ClickModel(shardline.nn.Embedding("category", DIM))
parallel = torch.nn.parallel.DistributedDataParallel(model)
dense = torch.optim.AdamW(shardline.nn.dense_parameters(model), lr=0.003)
rows = worker.distribute_embeddings(model, shardline.optim.Adagrad(lr=0.05))

for batch in loader:
    model.zero_grad()
    parallel(*batch).backward()
    dense.step()
    rows.step()
report(model, test, worker)
torch.distributed.destroy_process_group()
