"""What the tests of several models share."""

import numpy as np
from safetensors.numpy import load_file

from tests.training import toy


def train_in_mode(lab, mode, *command):
    flags = ["--mode", mode, "--geo_steps", 2, "--steps_per_metric", 1]
    result = lab.launch(0 if mode == "allreduce" else 2, 2, "shardline", *command, *flags).result()
    assert result["mode"] == mode
    return result


def logged(lab, key):
    """Trainer 0's values, for each record of training."""
    return [record[key] for record in toy.records(lab.folder / "checkpoints", "train")]


def weights(lab, result):
    """In slices, which is enough to compare them."""
    tensors = {}
    for path in (lab.folder / result["checkpoint"]).glob("*.safetensors"):
        tensors |= load_file(path)
    names = [key.removesuffix("/ids") for key in tensors if key.endswith("/ids")]
    return {n: tensors[f"{n}/weights"][np.argsort(tensors[f"{n}/ids"])] for n in names}
