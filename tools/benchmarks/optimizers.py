"""`tools/compare optimizers`: RowwiseAdagrad against FBGEMM's, and Ftrl against TensorFlow's.

    optimizers.py TENSORFLOW_PYTHON
    optimizers.py ftrl FOLDER           TensorFlow's side

All sides take the same generated gradients. It compares their results, and times nothing.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ROWS, DIM, BATCH, STEPS = 500, 16, 100, 50
LR, EPSILON = 0.05, 1e-8
TOLERANCE = 1e-6
FTRL = {"l1": 0.5, "l2": 0.2, "l2_shrinkage": 0.05}


def steps() -> list[tuple[Array, Array]]:
    random = np.random.default_rng(0)
    return [
        (
            random.choice(ROWS, BATCH, replace=False),
            random.standard_normal((BATCH, DIM), np.float32),
        )
        for _ in range(STEPS)
    ]


def ours(rule: Any) -> tuple[Array, Array]:
    """The rows before and after."""
    import shardline

    with shardline.init() as worker:
        table = worker.open_table("rows", DIM, rule, init_range=1)
        first = table.pull(np.arange(ROWS))
        for ids, gradient in steps():
            table.push(ids, gradient)
        return first, table.pull(np.arange(ROWS))


def fbgemm(first: Array) -> Array:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    table = batched.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, DIM, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPSILON,
    )
    (weights,) = table.split_embedding_weights()
    weights.copy_(torch.from_numpy(first))
    for ids, gradient in steps():
        table(torch.from_numpy(ids), torch.arange(BATCH + 1)).backward(torch.from_numpy(gradient))
    return np.array(weights)


def tensorflow(folder: Path) -> None:
    """Keras's own Ftrl would make each gradient dense, and so touch every row."""
    import tensorflow as tf

    weights = tf.Variable(np.load(folder / "first.npy"))
    strengths = {f"{name}_regularization_strength": value for name, value in FTRL.items()}
    optimizer = tf.compat.v1.train.FtrlOptimizer(LR, beta=0.3, **strengths)
    for ids, gradient in steps():
        optimizer.apply_gradients(
            [(tf.IndexedSlices(tf.constant(gradient), tf.constant(ids)), weights)]
        )
    np.save(folder / "last.npy", weights.numpy())


def main(tensorflow_python: str) -> None:
    from shardline import optim

    first, rowwise = ours(optim.RowwiseAdagrad(LR, EPSILON))
    pairs = {"rowwise_adagrad": (rowwise, fbgemm(first))}
    first, ftrl = ours(optim.Ftrl(LR, 0.1, FTRL["l1"], FTRL["l2"], FTRL["l2_shrinkage"], beta=0.3))
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/first.npy", first)
        subprocess.run([tensorflow_python, __file__, "ftrl", folder], check=True, timeout=600)
        pairs["ftrl"] = ftrl, np.load(f"{folder}/last.npy")
    errors = {name: float(np.abs(a - b).max() / np.abs(b).max()) for name, (a, b) in pairs.items()}
    print(json.dumps({"name": "optimizers", "errors": errors}))
    if not all(error <= TOLERANCE for error in errors.values()):
        sys.exit(f"an error is above {TOLERANCE}")


if __name__ == "__main__":
    tensorflow(Path(sys.argv[2])) if sys.argv[1] == "ftrl" else main(sys.argv[1])
