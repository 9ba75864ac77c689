"""Embeddings and optimizers in one process, against their namesakes in PyTorch."""

import copy

import pytest
import torch

import shardline
from shardline import optim

SGD = optim.SGD(lr=1)
IDS = torch.arange(10)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("Adagrad", {"lr": 0.1, "eps": 0.1}),
        ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.1}),
        ("AdamW", {"lr": 0.1}),
    ],
)
def test_an_optimizer_equals_its_namesake(worker, name, settings):
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    optimizers = [
        worker.distribute(ours, getattr(optim, name)(**settings)),
        getattr(torch.optim, name)(theirs.parameters(), **settings),
    ]
    for inputs in torch.randn(5, 1, 2, 3, 3):
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-6)


def check_same_training(worker, ours, theirs, rule, reference, inputs):
    optimizer = worker.distribute(
        torch.nn.ModuleList([ours, rows := shardline.nn.Embedding("e", 3)]),
        SGD,
        embedding_optimizer=rule,
    )
    theirs.weight.data = rows(IDS).detach()
    if theirs.padding_idx is not None:
        theirs.weight.data[theirs.padding_idx] = 0
    for _ in range(3):
        outputs = ours(*inputs), theirs(*inputs)
        torch.testing.assert_close(*outputs)
        torch.autograd.backward(outputs, [torch.randn_like(outputs[0])] * 2)
        optimizer.step()
        reference.step()
        reference.zero_grad()


@pytest.mark.parametrize("padding", [None, 2])
def test_an_embedding_with_adam_equals_pytorchs_with_sparse_adam(worker, padding):
    ours = shardline.nn.Embedding("e", 3, padding_idx=padding)
    theirs = torch.nn.Embedding(10, 3, padding, sparse=True)
    reference = torch.optim.SparseAdam(theirs.parameters(), 0.1, eps=0.1)
    ids = torch.tensor([[1, 2, 1], [9, 0, 2]], dtype=torch.int32).T
    check_same_training(worker, ours, theirs, optim.Adam(0.1, eps=0.1), reference, [ids])


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("form", ["matrix", "offsets", "last offset"])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_equals_pytorchs(worker, mode, form, padding):
    settings = {"mode": mode, "padding_idx": padding, "include_last_offset": form == "last offset"}
    ours, theirs = (
        shardline.nn.EmbeddingBag("e", 3, **settings),
        torch.nn.EmbeddingBag(10, 3, **settings),
    )
    ids = torch.tensor([1, 2, 1, 9, 0, 2])
    inputs = [ids.view(2, 3), None] if form == "matrix" else [ids, torch.tensor([0, 0, 4, 6])]
    if mode == "sum":
        inputs.append(torch.rand(inputs[0].shape))
    check_same_training(worker, ours, theirs, SGD, torch.optim.SGD(theirs.parameters(), 1), inputs)


def test_gradients_add_up_until_a_step_and_only_those_of_a_backward_pass(worker):
    rows = shardline.nn.Embedding("e", 1, init_range=0)
    optimizer = worker.distribute(rows, SGD, mode="allreduce")
    ids = torch.tensor([-(2**63), 2**63 - 1])
    rows(ids).sum().backward()
    optimizer.zero_grad()
    rows(ids)
    for _ in range(2):
        rows(ids).sum().backward()
    rows(ids[:0]).sum().backward()
    optimizer.step()
    optimizer.step()
    with torch.inference_mode():
        assert rows(ids).tolist() == [[-2], [-2]]


def test_the_norm_that_is_clipped_covers_parameters_and_admitted_rows_alike(worker):
    model = shardline.nn.Embedding("e", 1, init_range=0)
    model.bias = torch.nn.Parameter(torch.zeros(()))
    optimizer = worker.distribute(model, SGD, clip_norm=1, admit_after=2)
    for _ in range(2):
        (3 * model(IDS[:1]).sum() + 4 * model.bias).backward()
        optimizer.step()
    assert (model(IDS[:1]).item(), model.bias.item()) == pytest.approx((-0.6, -1.6))


def as_double(model, optimizer):
    model.double()
    optimizer.step()


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda model, _: model(torch.ones(1)), TypeError, "ids of int64, got torch.float32"),
        (lambda model, _: model([1]), TypeError, "expected a tensor, got list"),
        (lambda model, _: model(IDS.to("meta")), ValueError, "on the device meta"),
        (lambda model, _: model(IDS.to_sparse()), ValueError, "got torch.sparse_coo"),
        (lambda *_: shardline.nn.Embedding("e", 2)(IDS), ValueError, "worker.distribute"),
        (lambda _, optimizer: optimizer.step(-1), ValueError, "weight must be 0 or more"),
        (as_double, ValueError, "must keep its dtype"),
    ],
)
def test_misuse_of_a_distributed_model_is_named(worker, mistake, kind, message):
    model = torch.nn.Sequential(shardline.nn.Embedding("e", 2), torch.nn.Linear(2, 1))
    with pytest.raises(kind, match=message):
        mistake(model, worker.distribute(model, SGD))
    assert worker.step == 0


def test_a_model_that_cannot_be_distributed_is_named_and_none_works_after_close(worker):
    twice = torch.nn.ModuleList([shardline.nn.Embedding("e", dim) for dim in (1, 2)])
    linear = torch.nn.Linear(1, 1)
    for model, options, message in [
        (twice, {}, "two embeddings are called e"),
        (copy.deepcopy(linear).half(), {}, "weight is a torch.float16"),
        (copy.deepcopy(linear).to("meta"), {}, "weight is on the device meta"),
        (linear, {"mode": "fast"}, "mode must be one of async, "),
        (linear, {"geo_steps": 0}, "geo_steps must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            worker.distribute(model, SGD, **options)
    with pytest.raises(TypeError, match=r"shardline\.optim, not a torch"):
        worker.distribute_embeddings(linear, torch.optim.Adam(linear.parameters()))

    optimizer = worker.distribute(twice[0], SGD)
    with pytest.raises(ValueError, match="has a model already"):
        worker.distribute(linear, SGD)
    loss = twice[0](IDS).sum()
    twice[0].prefetch(IDS)
    worker.close()
    loss.backward()
    for late in (optimizer.step, optimizer.join, lambda: twice[0](IDS)):
        with pytest.raises(ValueError, match="the worker is closed"):
            late()
