"""async, stale and geo, whose trainers do not wait for each step."""

import time

import pytest
import torch
from torch import nn

from tests.cluster.harness import wait_until
from tests.training import toy
from tests.training.toy import ToyJob, Twin, alone, batches_of, passes, worst_error

pytestmark = pytest.mark.punctual


def taken(lab, rank):
    """The steps that a trainer has finished."""
    if not (lab.folder / f"checkpoints/metrics/trainer-{rank}/metrics.jsonl").exists():
        return 0
    return len(toy.records(lab.folder / "checkpoints", "train", rank))


@pytest.mark.parametrize(("bound", "overlap_after"), [(1, 0), (3, -1), (3, 0)])
def test_stale_leads_a_blocked_trainer_by_exactly_its_bound(lab, data, bound, overlap_after):
    flags = ["--steps", 30, "--steps_per_metric", 1, "--overlap_after", overlap_after]
    job = ToyJob(lab, "stale", [[], ["--block_at", 6]], *flags, "--staleness", bound)
    wait_until(lambda: taken(lab, 0) >= 5 + bound, "trainer 0 has used its lead")
    time.sleep(0.5)
    assert len(passes(job.trainers[0])) == 5 + bound
    (lab.folder / "go").touch()
    assert toy.manifest(job.checkpoint())["trainer_steps"] == [30, 30]


def test_stale_keeps_its_bound_at_every_step_beside_a_slow_trainer(lab, data):
    slow = ["--load_ms", 20, "--num_sample_workers", 0]
    job = ToyJob(lab, "stale", [[], slow], "--steps", 60, "--staleness", 3)
    leads = set()
    while job.trainers[0].popen.poll() is None:
        # Read in this order, the difference can only be understated.
        leads.add(len(passes(job.trainers[0])) - len(passes(job.trainers[1])))
        time.sleep(0.002)
    job.result()
    assert max(leads) == 3


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_blocked_trainer_holds_up_no_step_of_another(lab, data, mode):
    job = ToyJob(lab, mode, [[], ["--block_at", 1]], "--steps", 50, "--steps_per_metric", 1)
    wait_until(lambda: taken(lab, 0) == 50, "trainer 0 has taken all its steps")
    assert taken(lab, 1) == 0
    (lab.folder / "go").touch()
    job.result()


@pytest.mark.parametrize("dense", [False, True])
def test_weights_that_are_pulled_early_lack_exactly_the_last_update(lab, data, dense):
    flags = ["--steps", 12, "--overlap_after", 3, f"--overlap_dense={dense}"]
    job = ToyJob(lab, "async", [[]], *flags)
    twin = Twin(data)
    history = [{name: values.clone() for name, values in twin.weights().items()}]
    for step, samples in enumerate(batches_of(job)):
        early = [name for name in history[0] if step > 3 and (dense or name == "table")]
        twin.load_state_dict(history[-1] | {name: history[-2][name] for name in early})
        twin.zero_grad()
        twin(samples).backward()
        falls = {n: toy.LR * p.grad for n, p in twin.named_parameters() if p.grad is not None}
        history.append({name: values - falls.get(name, 0) for name, values in history[-1].items()})
    assert worst_error(job.weights(), history[-1]) < 1e-5


def test_merged_steps_are_one_update_with_their_summed_gradients(lab, data):
    job = ToyJob(lab, "async", [[]], "--steps", 10, "--merge_steps", 4)
    batches = batches_of(job)
    twin = Twin(data)
    twin.fit([batches[:4], batches[4:8], batches[8:]], call=lambda group: sum(map(twin, group)))
    assert worst_error(job.weights(), twin.weights()) < 1e-5
    saved = toy.manifest(job.checkpoint())
    assert (saved["trainer_steps"], max(t["updates"] for t in saved["tables"])) == ([10], 3)


def test_geo_with_one_trainer_is_plain_training_with_a_last_exchange(lab, data):
    flags = ["--steps", 23, "--optimizer", "adagrad", "--batch_norm", "--batch_size", 10]
    job = ToyJob(lab, "geo", [[]], *flags, "--geo_steps", 5)
    assert worst_error(job.weights(), alone(lab, *flags).weights()) < 1e-5
    assert max(table["updates"] for table in toy.manifest(job.checkpoint())["tables"]) == 5


def test_geo_adds_the_mean_of_the_trainers_changes(lab, data):
    # Neither sends its change before both have copied all that they need.
    flags = ["--steps", 3, "--geo_steps", 3, "--block_at", 3, "--batch_size", 10]
    job = ToyJob(lab, "geo", [[], []], *flags)
    wait_until(
        lambda: all(len(passes(t)) == 3 for t in job.trainers), "both are at their last step"
    )
    (lab.folder / "go").touch()
    each = [Twin(data).fit(passes(trainer)).weights() for trainer in job.trainers]
    mean = {name: (each[0][name] + each[1][name]) / 2 for name in each[0]}
    assert worst_error(job.weights(), mean) < 1e-5


@pytest.mark.parametrize("mode", ["async", "stale", "geo"])
def test_batch_norm_statistics_reach_the_pservers_and_the_checkpoint(lab, data, mode):
    flags = ["--batch_norm", "--batch_size", 10, "--steps", 20]
    one = ToyJob(lab, mode, [[]], *flags, "--output", "one")
    twin = Twin(data, nn.BatchNorm1d).fit(batches_of(one))
    assert worst_error(one.weights(), twin.weights()) < 1e-5
    assert one.result()["test_score"] == pytest.approx(-twin.eval()(list(range(10))).item(), 1e-4)

    # With weights that stand still, they must come close to those of the data.
    three = ToyJob(lab, mode, [[]] * 3, *flags, "--lr", 0, "--steps", 150, "--batch_size", 20)
    grids = (data["grid_weight"] @ data["grids"]).movedim(1, 0).flatten(1)
    assert torch.allclose(three.weights()["grid_norm.running_var"], grids.var(1), rtol=0.25)
