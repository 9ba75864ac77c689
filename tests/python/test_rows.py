"""Counting, listing and deleting rows, and loading a checkpoint into a model that has changed."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import shardline
from shardline import nn, optim
from tests.python.jobs import run_job
from tests.training.toy import MODES

SGD = optim.SGD(lr=1)


def contents(table, **how):
    found = [
        (int(i), row.tolist())
        for ids, rows in table.scan(**how)
        for i, row in zip(ids, rows, strict=True)
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def follow_a_dictionary():
    with shardline.init() as worker:
        table = worker.open_table("t", 1, SGD, init_range=0)
        assert table
        expected, random = {}, np.random.default_rng(0)
        for turn in range(30):
            ids = random.integers(-5000, 5000, random.integers(3000))
            if turn % 3 == 2:
                table.delete(ids)
                expected = {key: expected[key] for key in expected.keys() - set(ids.tolist())}
            else:
                table.push(ids, -np.ones((len(ids), 1), np.float32), wait=False)
                for each in ids.tolist():
                    expected[each] = [expected.get(each, [0])[0] + 1]
            assert len(table) == len(expected)
            assert contents(table, batch_rows=[700, 65536][turn % 2]) == expected
        assert table.pull(np.arange(-5000, 5000)).sum() == sum(row[0] for row in expected.values())
        assert max(len(ids) for ids, _ in table.scan(batch_rows=50)) == 50

        seen = []
        for turn, (ids, _) in enumerate(table.scan(batch_rows=500)):
            seen += ids.tolist()
            table.push(10_000 + 300 * turn + np.arange(300), np.ones((300, 1), np.float32))
        assert sorted(each for each in seen if each < 10_000) == sorted(expected)


@pytest.mark.parametrize("servers", [0, 3])
def test_len_scan_and_delete_agree_with_a_dictionary_also_while_rows_are_pushed(lab, servers):
    run_job(lab, servers, 1, follow_a_dictionary)


def test_a_deleted_row_starts_afresh_with_its_optimizer_state_and_its_admission(worker):
    table = worker.open_table("t", 2, optim.Adagrad(0.1), admit_after=2)
    first, gradient = table.pull([7]), np.ones((1, 2), np.float32)
    lives = []
    for _ in range(2):
        table.push([7], gradient)
        assert len(table) == 0
        table.push([7], gradient)
        lives.append(table.pull([7]).tolist())
        table.delete([7, 7, 8])
        assert table.pull([7]).tolist() == first.tolist() != lives[0]
    assert lives[0] == lives[1]


class Tower(torch.nn.Module):
    def __init__(self, width=2, extra=False):
        super().__init__()
        self.user = nn.Embedding("user", 4)
        self.item = nn.Embedding("item", 4) if extra else None
        self.hidden, self.head = torch.nn.Linear(4, 4), torch.nn.Linear(4, width)
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))

    def forward(self, ids):
        rows = self.user(ids) + (self.item(ids) if self.item else 0)
        return self.head(self.hidden(rows)).square().mean()


def step(model, optimizer, ids):
    optimizer.zero_grad()
    model(torch.as_tensor(ids)).backward()
    optimizer.step()


def delete_between_steps(mode):
    with shardline.init() as worker:
        model = Tower()
        optimizer = worker.distribute(model, optim.Adam(0.1), mode=mode, geo_steps=2)
        table, ids = model.user.table, torch.arange(10)
        first = model.user(ids).detach()
        worker.barrier()
        for _ in range(3):
            step(model, optimizer, ids)
        optimizer.join()
        assert len(table) == 10
        worker.save("saved")
        model.user.prefetch(ids)
        table.delete([worker.rank])
        worker.barrier()
        for _ in range(3):
            step(model, optimizer, ids[2:])
        optimizer.join()
        assert sorted(contents(table)) == ids[2:].tolist()
        assert (model.user(ids) == first).all(1).tolist() == [True] * 2 + [False] * 8
        worker.save("saved", increments=3)


@pytest.mark.parametrize("mode", MODES)
def test_an_embeddings_rows_can_be_deleted_in_every_mode(lab, mode):
    run_job(lab, 0 if mode == "allreduce" else 2, 2, delete_between_steps, mode)
    assert lab.shardline("export", "saved", "--output=all.safetensors").wait() == 0
    assert load_file(lab.folder / "all.safetensors")["user.ids"].tolist() == list(range(2, 10))


def test_an_embeddings_table_takes_pretrained_rows_and_a_copy_keeps_its_own_until_they_are_deleted(
    worker,
):
    model = Tower()
    with pytest.raises(ValueError, match="distribute"):
        _ = model.user.table
    step(model, worker.distribute(model, SGD), [1, 2])
    snapshot, ids = copy.deepcopy(model), torch.tensor([1, 2])
    before = model.user(ids).detach()
    model.user.table.assign([1], torch.ones(1, 4))
    model.user.table.assign([2], torch.ones(1, 4))
    assert model.user(ids)[0].tolist() == [1] * 4
    assert torch.equal(snapshot.user(ids), before)
    model.user.table.delete([1])
    assert torch.equal(snapshot.user(ids), torch.stack([model.user(ids)[0], before[1]]))
    assert 1 not in nn.to_torch(snapshot).user.table.ids
    with pytest.raises(ValueError, match="a copy has no table"):
        _ = snapshot.user.table
    with pytest.raises(ValueError, match="backward pass"):
        model.user.table.push([1], np.ones((1, 4), np.float32))


def push_beside_a_model(mode):
    with shardline.init() as worker:
        early = worker.open_table("early", 1, SGD, init_range=0)
        model = Tower()
        optimizer = worker.distribute(model, SGD, mode=mode)
        late = worker.open_table("late", 1, SGD, init_range=0)
        for _ in range(3):
            worker.push(dict.fromkeys((early, late), ([worker.rank], -np.ones((1, 1), np.float32))))
            step(model, optimizer, [1])
        optimizer.join()
        assert worker.step == 3
        worker.save("saved")
        worker.barrier()
        late.delete([0, 1])
        worker.load("saved")
        return [table.pull([0, 1]).ravel().tolist() for table in (early, late)]


@pytest.mark.parametrize("mode", ["async", "sync", "geo", "hybrid"])
def test_a_worker_may_have_both_a_model_and_tables(lab, mode):
    assert run_job(lab, 2, 2, push_beside_a_model, mode) == [[[3, 3], [3, 3]]] * 2


def delete_what_a_round_has_pushed(how):
    with shardline.init() as worker:
        model = Tower()
        optimizer = worker.distribute(model, SGD, **how)
        table = worker.open_table("t", 1, SGD)
        table.push([7, 8], np.ones((2, 1), np.float32))
        step(model, optimizer, [1])
        table.delete([7])
        optimizer.join()
        assert list(contents(table)) == [8]


@pytest.mark.parametrize("how", [{"mode": "geo"}, {"merge_steps": 4}], ids=str)
def test_a_deletion_comes_after_the_pushes_that_a_round_has_kept(lab, how):
    run_job(lab, 1, 1, delete_what_a_round_has_pushed, how)


def test_a_push_that_no_step_follows_is_not_lost_in_silence(worker, tmp_path):
    model = Tower()
    optimizer = worker.distribute(model, SGD)
    worker.open_table("t", 1, SGD).push([1], np.ones((1, 1), np.float32))
    with pytest.raises(ValueError, match="next step"):
        worker.save(tmp_path)
    step(model, optimizer, [1])


def weights_of(model):
    rows = {"user": model.user(torch.arange(6)).detach()}
    return rows | {
        k: v.clone() for k, v in model.state_dict().items() if k[:4] not in ("user", "item")
    }


def train_first(mode):
    with shardline.init() as worker:
        model = Tower()
        optimizer = worker.distribute(model, optim.Adam(0.1), mode=mode, seed=1)
        for _ in range(4):
            step(model, optimizer, [1, 2])
        optimizer.join()
        model.seen += 5
        worker.save("first")
        return weights_of(model)


def grow(mode):
    with shardline.init() as worker:
        model = Tower(width=3, extra=True)
        optimizer = worker.distribute(model, optim.Adam(0.1), mode=mode)
        before = weights_of(model)
        with pytest.raises(ValueError, match="nothing was loaded"):
            worker.load("first")
        report = worker.load("first", strict=False)
        after, resumed_at = weights_of(model), worker.step
        # In the asynchronous modes, a quicker trainer's step would show in what this one reads.
        worker.barrier()
        step(model, optimizer, [3])
        optimizer.join()
        assert len(model.item.table) == 1
        worker.save("second")
        return report, before, after, resumed_at


@pytest.mark.parametrize(
    ("then", "now"),
    [*zip(MODES, MODES, strict=True), ("async", "allreduce"), ("allreduce", "sync")],
)
def test_a_changed_model_takes_what_matches_on_another_number_of_trainers(lab, then, now):
    saved = run_job(lab, 0 if then == "allreduce" else 2, 2, train_first, then)[0]
    for report, before, after, resumed_at in run_job(
        lab, 0 if now == "allreduce" else 1, 3, grow, now
    ):
        assert report.loaded == ["hidden.bias", "hidden.weight", "seen", "user"]
        assert report.missing == ["head.bias", "head.weight", "item"]
        assert report.unexpected == ["head.bias", "head.weight"]
        assert resumed_at == 4
        for name, values in after.items():
            assert torch.equal(values, (saved if name in report.loaded else before)[name]), name


@pytest.mark.parametrize(
    ("kind", "width", "taken"), [("Adam", 2, True), ("Adam", 3, False), ("SGD", 2, False)]
)
def test_the_state_of_pytorchs_optimizer_is_taken_only_if_it_fits(
    worker, tmp_path, kind, width, taken
):
    model = Tower()
    step(model, worker.distribute(model, torch.optim.Adam(model.parameters())), [1])
    worker.save(tmp_path / "saved")
    worker.close()
    with shardline.init() as second:
        model = Tower(width)
        own = getattr(torch.optim, kind)(model.parameters())
        optimizer = second.distribute(model, own)
        report = second.load(tmp_path / "saved", strict=False)
        assert ("@optimizer" in report.loaded) == ("@optimizer" not in report.missing) == taken
        assert bool(own.state) == taken
        step(model, optimizer, [1])
