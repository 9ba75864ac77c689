"""The pservers' optimizers against PyTorch's, on identical gradients."""

import numpy as np
import pytest
import torch


def error(actual, expected):
    expected = expected.detach().numpy()
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize(
    ("scale_epsilon", "expected"), [(False, (0.9924025, 0.9853870)), (True, (0.9900990, 0.9816182))]
)
def test_lazy_adam_counts_updates_per_table_not_per_row(lab, servers, scale_epsilon, expected):
    """Weight 1, lr 0.01 and gradient 1e-6 at t = 1 and 3; the values come from the formula."""
    (trainer,) = lab.job(servers).start().trainers
    trainer.open_tensor("t", [1], optimizer="adam", lr=0.01, scale_epsilon=scale_epsilon)
    trainer.open_table("s", 1, optimizer="adam", lr=0.01, scale_epsilon=scale_epsilon)
    trainer.push(("t", [], [1e-6]), ("s", [7], [[1e-6]]))
    assert trainer.pull("t")[0] == pytest.approx(expected[0], abs=1e-7)
    assert 1 + trainer.pull("s", [7]).item() == pytest.approx(expected[0], abs=1e-7)
    trainer.push(("s", [8], [[1]]))
    assert 1 + trainer.pull("s", [7]).item() == pytest.approx(expected[0], abs=1e-7)
    trainer.push(("s", [7], [[1e-6]]))
    assert 1 + trainer.pull("s", [7]).item() == pytest.approx(expected[1], abs=1e-7)


@pytest.mark.parametrize("servers", [1, 3])
def test_lazy_adam_follows_sparse_adam_for_1000_steps_with_duplicate_ids(lab, servers):
    random = np.random.default_rng(0)
    ids = random.integers(0, 2**64, 300, np.uint64)
    (trainer,) = lab.job(servers).start().trainers
    trainer.open_table("t", 21, optimizer="adam", lr=0.01, init_range=1)
    weight = torch.tensor(trainer.pull("t", ids), dtype=torch.float64, requires_grad=True)
    reference = torch.optim.SparseAdam([weight], lr=0.01)
    for _ in range(1000):
        # Skewed, so that ids repeat, and often so few that some pserver gets none.
        rows = np.minimum(random.geometric(0.02, random.choice([1, 2, 60])), 300) - 1
        gradient = random.normal(size=(len(rows), 21)).astype(np.float32)
        trainer.push(("t", ids[rows], gradient))
        weight.grad = torch.sparse_coo_tensor(
            rows[None], gradient, weight.shape, dtype=weight.dtype
        )
        reference.step()
    difference = error(trainer.pull("t", ids), weight)
    print(f"error {difference:.2g}")
    assert difference < 1e-5


@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        ({"optimizer": "sgd"}, torch.optim.SGD, {}),
        ({"optimizer": "momentum"}, torch.optim.SGD, {"momentum": 0.9}),
        (
            {"optimizer": "momentum", "nesterov": True},
            torch.optim.SGD,
            {"momentum": 0.9, "nesterov": True},
        ),
        ({"optimizer": "adagrad"}, torch.optim.Adagrad, {}),
        ({"optimizer": "adam", "scale_epsilon": True}, torch.optim.Adam, {}),
        ({"optimizer": "adam", "scale_epsilon": True, "decoupled": True}, torch.optim.AdamW, {}),
    ],
)
def test_a_sliced_tensor_follows_pytorch_with_decay_and_a_schedule(lab, ours, theirs, settings):
    random = np.random.default_rng(1)
    initial = random.normal(size=(101, 77)).astype(np.float32)
    (trainer,) = lab.job(servers=2).start().trainers
    trainer.open_tensor(
        "w", initial, lr=0.05, weight_decay=0.1, warmup_steps=5, cosine_steps=40, **ours
    )

    weight = torch.tensor(initial, dtype=torch.float64, requires_grad=True)
    reference = theirs([weight], lr=0.05, weight_decay=0.1, **settings)
    schedulers = torch.optim.lr_scheduler
    phases = [
        schedulers.LinearLR(reference, start_factor=1 / 5, total_iters=4),
        schedulers.CosineAnnealingLR(reference, T_max=35),
    ]
    schedule = schedulers.SequentialLR(reference, phases, milestones=[5])
    for _ in range(40):
        gradient = random.normal(size=initial.shape).astype(np.float32)
        trainer.push(("w", [], gradient))
        weight.grad = torch.tensor(gradient, dtype=torch.float64)
        reference.step()
        schedule.step()
    assert error(trainer.pull("w"), weight) < 1e-5
