"""One rank of PyTorch's DistributedDataParallel on the toy model."""

import json
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn
from torch.distributed.nn.functional import all_reduce

from tests.training.toy import Twin


class JointBatchNorm(nn.BatchNorm1d):
    """nn.SyncBatchNorm refuses CPU tensors, so this is its definition, left to autograd."""

    def forward(self, x):
        rows = x.movedim(1, -1).reshape(-1, self.num_features)
        count = all_reduce(torch.tensor(float(len(rows))))
        mean = all_reduce(rows.sum(0)) / count
        variance = all_reduce((rows - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        normal = (x.movedim(1, -1) - mean) / (variance + self.eps).sqrt()
        return (normal * self.weight + self.bias).movedim(-1, 1)


def train(folder, norm):
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=2), world_size=ranks, rank=rank
    )
    norms = {"none": None, "own": nn.BatchNorm1d, "joint": JointBatchNorm}
    twin = Twin(load_file(folder / "toy.safetensors"), norms[norm])
    parallel = nn.parallel.DistributedDataParallel(
        twin,
        process_group=dist.new_group(),
        find_unused_parameters=True,
        broadcast_buffers=False,
    )
    twin.fit(json.loads((folder / "batches.json").read_text())[rank], call=parallel)
    save_file(twin.weights(), folder / f"ddp-{rank}.safetensors")
    dist.barrier()
    dist.destroy_process_group()
