"""Tables over NumPy arrays."""

import numpy as np
import pytest
import torch

import shardline
from shardline import optim
from tests.python.jobs import run_job

SGD = optim.SGD(lr=1)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_ids_of_any_shape_and_size_name_rows_whose_gradients_are_summed(worker):
    table = worker.open_table("t", 2, SGD, init_range=0)
    table.push([[7, -1], [7, 0]], ones(2, 2, 2))
    table.push([], ones(0, 2))
    ids = np.array([7, 5, 2**64 - 1, 5, 0], np.uint64)
    assert table.pull(ids)[:, 0].tolist() == [-2, 0, -1, 0, -1]
    assert table.pull(ids[::2])[:, 0].tolist() == [-2, -1, -1]
    assert table.pull(7).tolist() == [-2, -2]
    assert worker.step == 2

    room = torch.zeros(1, 2)
    table.assign(torch.tensor([7]), torch.tensor([[3.0, 4]]))
    table.pull(torch.tensor([7]), out=room.numpy())
    assert room.tolist() == [[3, 4]]


@pytest.mark.parametrize("wire", ["bfloat16", "float16"])
def test_a_narrow_wire_rounds_in_one_process_as_between_two(worker, wire):
    table = worker.open_table("t", 1, SGD, init_range=0, wire=wire)
    table.push([1], ones(1, 1) / 3)
    assert table.pull(1) == torch.tensor(-1 / 3).to(getattr(torch, wire)).item()


@pytest.mark.parametrize(
    ("decay", "factors"),
    [
        (None, [0.5, 1, 1, 1]),
        (optim.Piecewise([3], [0.1]), [0.5, 1, 1, 0.1]),
        (optim.Cosine(4, 0.2), [0.5, 1, 1, 0.6]),
        (optim.Polynomial(4, 0, 2), [0.5, 1, 1, 0.25]),
    ],
)
def test_a_schedule_scales_the_steps(worker, decay, factors):
    rule = optim.SGD(lr=1, schedule=optim.Schedule(decay, warmup_steps=2))
    table = worker.open_table("t", 1, rule, init_range=0)
    for step in range(4):
        table.push([step], -ones(1, 1))
    assert table.pull(range(4))[:, 0] == pytest.approx(factors)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda t: t.pull(ones(1)), TypeError, "ids of int64 or uint64, got float32"),
        (lambda t: t.pull(np.ones(1, ">i8")), TypeError, "ids of int64 or uint64, got >i8"),
        (lambda t: t.pull(None), TypeError, "got object"),
        (lambda t: t.pull(torch.ones(1, device="meta").long()), TypeError, "meta device"),
        (lambda t: t.pull([1], ones(1, 4)[:, ::2]), ValueError, "contiguous, writable"),
        (lambda t: t.pull([1], read_only(ones(1, 2))), ValueError, "contiguous, writable"),
        (lambda t: t.pull([1], ones(2, 2)), ValueError, r"shape \(1, 2\), got \(2, 2\)"),
        (lambda t: t.push([1], np.ones((1, 2))), TypeError, "rows of float32, got float64"),
        (lambda t: t.push([1, 2], ones(1, 4)), ValueError, r"shape \(2, 2\), got \(1, 4\)"),
        (lambda t: t.push([1], ones(1, 2) * np.nan), ValueError, "not finite"),
        (lambda t: t.assign([1, 1], ones(2, 2)), ValueError, "assigned twice"),
    ],
)
def test_a_bad_array_is_named_and_changes_nothing(worker, mistake, kind, message):
    table = worker.open_table("t", 2, SGD, init_range=0)
    with pytest.raises(kind, match=message):
        mistake(table)
    assert worker.step == 0
    assert not table.pull([1, 2]).any()


def test_misuse_of_a_worker_is_named(worker):
    table = worker.open_table("t", 2, SGD)
    table.push([1], ones(1, 2))
    assert (worker.open_table("t", 2, SGD).pull([1]) == table.pull([1])).all()
    for mistake, message in [
        (lambda: worker.open_table("t", 3, SGD), "already open with other settings.*dim"),
        (lambda: worker.open_table("t", 2, optim.SGD(2)), "already open with other settings.*lr"),
        (lambda: worker.open_table("u", 0, SGD), "table u"),
        (lambda: worker.pull({"t": [1]}), "not a table of this worker"),
        (lambda: worker.load("nowhere"), "nowhere"),
        (lambda: worker.distribute(torch.nn.Linear(1, 1), SGD), "tables of its own"),
        (shardline.init, "has a worker already"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    worker.close()
    for late in (lambda: table.pull([1]), lambda: table.push([1], ones(1, 2)), worker.barrier):
        with pytest.raises(ValueError, match="the worker is closed"):
            late()


def count_together():
    with shardline.init() as worker:
        adagrad = worker.open_table("a", 1, optim.Adagrad(lr=1), init_range=0)
        plain = worker.open_table("b", 3, SGD, init_range=0)
        ids = np.arange(100)
        gradient = ones(100, 1) * [3, -1][worker.rank]
        worker.push({adagrad: (ids, gradient), plain: (ids, ones(100, 3))}, joint=True)
        for _ in range(50):
            plain.push(ids, ones(100, 3), wait=False)
        assert worker.all_gather(bytes([255, worker.rank])) == [b"\xff\0", b"\xff\1"]
        return (
            worker.pull({adagrad: ids, plain: ids})[adagrad],
            plain.pull(ids),
            worker.save("saved"),
        )


def load_alone():
    with shardline.init() as worker:
        worker.open_table("a", 1, SGD)
        plain = worker.open_table("b", 3, SGD)
        worker.load("saved", weights_only=True)
        return plain.pull(np.arange(100))


def test_trainers_push_jointly_and_apart_and_another_job_loads_the_sum(lab):
    results = run_job(lab, 2, 2, count_together)
    for adagrad, plain, _ in results:
        # One first step of Adagrad, which has length 1. Two would have added up to another.
        assert np.allclose(adagrad, -1)
        assert (plain == -102).all()
    assert [path and path.name for *_, path in results] == ["step-51", None]
    assert (run_job(lab, 3, 1, load_alone)[0] == -102).all()


def open_without_pservers():
    with shardline.init() as worker, pytest.raises(ValueError, match="tables need pservers"):
        worker.open_table("t", 1, SGD)


def test_several_trainers_need_pservers_for_tables(lab):
    run_job(lab, 0, 2, open_without_pservers)
