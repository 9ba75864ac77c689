"""RowwiseAdagrad and Ftrl against their formulas. `tools/compare optimizers` has the peers."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import shardline
from shardline import optim

IDS = np.arange(30)


def rowwise(rule, weights, state, gradient):
    gradient = gradient + rule.weight_decay * weights
    state[0] += np.square(gradient).mean(1, keepdims=True)
    return weights - rule.lr * gradient / (np.sqrt(state[0]) + rule.eps)


def ftrl(rule, weights, state, gradient):
    """Algorithm 1 of McMahan and others (2013), whose L2 strength is twice TensorFlow's."""
    z, n = state
    start = rule.initial_accumulator_value
    sigma = (np.sqrt(start + n + gradient**2) - np.sqrt(start + n)) / rule.lr
    z += gradient + 2 * rule.l2_shrinkage * weights - sigma * weights
    n += gradient**2
    curvature = (rule.beta + np.sqrt(start + n)) / rule.lr + 2 * rule.l2
    return np.where(np.abs(z) <= rule.l1, 0, (np.sign(z) * rule.l1 - z) / curvature)


@pytest.mark.parametrize("dim", [1, 16, 21])
@pytest.mark.parametrize(
    ("formula", "rule", "state_shape"),
    [
        (rowwise, optim.RowwiseAdagrad(0.1), (1, 1)),
        (rowwise, optim.RowwiseAdagrad(0.1, 0.5, weight_decay=0.2), (1, 1)),
        (ftrl, optim.Ftrl(0.1), (2, None)),
        (ftrl, optim.Ftrl(0.3, 0, l1=1, l2=0.2, l2_shrinkage=0.1, beta=1), (2, None)),
    ],
)
def test_rows_follow_the_formula_across_a_checkpoint(worker, lab, formula, rule, state_shape, dim):
    random = np.random.default_rng(0)
    table = worker.open_table("t", dim, rule, init_range=1)
    weights, state = table.pull(IDS).astype(float), np.zeros((2, len(IDS), dim))
    for step in range(20):
        ids = random.choice(IDS, 10, replace=False)
        gradient = random.standard_normal((10, dim), np.float32)
        table.push(ids, gradient)
        own = state[:, ids]
        weights[ids] = formula(rule, weights[ids], own, gradient.astype(float))
        state[:, ids] = own
        if step == 10:
            worker.load(saved := worker.save(lab.folder / "saved"))
    assert np.abs(table.pull(IDS) - weights).max() <= 1e-6 * np.abs(weights).max()
    assert ((table.pull(IDS) == 0) == (weights == 0)).all()
    (file,) = saved.glob("shard-*.safetensors")
    assert load_file(file)["t/state"].shape[1:] == (state_shape[0], state_shape[1] or dim)


def test_ftrl_updates_dense_weights_too_and_stands_still_at_a_rate_of_0(worker):
    model, rule = torch.nn.Linear(2000, 1, bias=False), optim.Ftrl(0.1, 0, l1=0.5)
    optimizer = worker.distribute(model, rule)
    weights, state = model.weight.detach().double().numpy(), np.zeros((2, 1, 2000))
    for rate in (0.1, 0, 0.1):
        model(inputs := torch.randn(2000)).backward()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        if rate:
            weights = ftrl(rule, weights, state, inputs.double().numpy())
        np.testing.assert_allclose(model.weight.detach(), weights, atol=1e-6)


def test_rowwise_adagrad_is_refused_for_dense_weights(worker):
    model = torch.nn.Sequential(shardline.nn.Embedding("e", 2), torch.nn.Linear(2, 1))
    with pytest.raises(ValueError, match="rowwise_adagrad is for embeddings"):
        worker.distribute(model, optim.RowwiseAdagrad())
