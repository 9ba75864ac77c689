"""Checkpoints are whole, consistent across pservers, and loadable on any number of them."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.cluster.harness import ROOT, ClientError

pytestmark = pytest.mark.sanitizable

IDS = np.array([*range(500), 2**64 - 1], np.uint64)


def open_model(trainer, dim=5, seed=3):
    trainer.open_table("rows", dim, optimizer="adam", lr=0.1, init_range=1, seed=seed)
    trainer.open_tensor("weight", np.ones((50, 60)), optimizer="momentum", lr=0.1)


def take_steps(trainer, seeds):
    for seed in seeds:
        random = np.random.default_rng(seed)
        trainer.push(
            ("rows", random.choice(IDS, 200), random.normal(size=(200, 5))),
            ("weight", [], random.normal(size=(50, 60))),
        )


def new_trainer(lab, servers, **model):
    (trainer,) = lab.job(servers).start().trainers
    open_model(trainer, **model)
    return trainer


def tensors_of(checkpoint):
    """Read by the safetensors library, with the files joined."""
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    files = [load_file(checkpoint / file["name"]) for file in manifest["files"]]
    return {name: np.concatenate([file[name] for file in files]) for name in files[0]}


@pytest.fixture
def saved(lab):
    trainer = new_trainer(lab, 2)
    take_steps(trainer, range(5))
    return trainer, trainer.save(lab.folder / "saved")


def test_saved_on_2_pservers_and_loaded_on_3_gives_the_same_rows_state_and_future(lab, saved):
    original, checkpoint = saved
    # Rows that are not stored follow the checkpoint's seed too.
    restored = new_trainer(lab, 3, seed=99)
    assert restored.start_restore(checkpoint).reply() == 5
    before, after = tensors_of(checkpoint), tensors_of(restored.save(lab.folder / "again"))
    assert before.keys() == after.keys()
    assert before["rows/state"].any()
    for name, tensor in before.items():
        assert np.array_equal(tensor, after[name]), name

    for trainer in (original, restored):
        take_steps(trainer, range(5, 8))
    assert (original.pull("rows", np.arange(600)) == restored.pull("rows", np.arange(600))).all()
    assert (original.pull("weight") == restored.pull("weight")).all()


def test_the_files_hold_what_a_pull_returns(saved):
    trainer, checkpoint = saved
    tensors = tensors_of(checkpoint)
    assert (trainer.pull("rows", tensors["rows/ids"]) == tensors["rows/weights"]).all()
    slices = tensors["weight/weights"][np.argsort(tensors["weight/ids"])]
    assert (slices.ravel()[:3000] == trainer.pull("weight").ravel()).all()


def test_a_warm_start_takes_the_weights_and_nothing_else(lab, saved):
    original, checkpoint = saved
    warm = new_trainer(lab, 1)
    assert warm.start_restore(checkpoint, weights_only=True).reply() == 0
    assert (warm.pull("rows", IDS) == original.pull("rows", IDS)).all()
    assert not tensors_of(warm.save(lab.folder / "warm"))["rows/state"].any()


def flip_a_byte(checkpoint):
    path = checkpoint / "shard-1-of-2.safetensors"
    data = bytearray(path.read_bytes())
    data[-10] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def edit_manifest(checkpoint, edit):
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    edit(manifest)
    (checkpoint / "manifest.json").write_text(json.dumps(manifest))
    digest = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()
    (checkpoint / "manifest.sha256").write_text(f"{digest}  manifest.json\n")


def change_a_digit(checkpoint):
    path = checkpoint / "manifest.json"
    path.write_text(path.read_text().replace('"updates": 5', '"updates": 4'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_byte, r"shard-1-of-2.safetensors is damaged"),
        (lambda c: truncate(c / "shard-1-of-2.safetensors"), r"has \d+ bytes, but was saved with"),
        (lambda c: (c / "shard-1-of-2.safetensors").unlink(), "cannot read .*shard-1-of-2"),
        (lambda c: truncate(c / "manifest.json"), "manifest.json: it is cut short"),
        (lambda c: edit_manifest(c, lambda m: m.update(format_version=4)), "format version 4"),
        (change_a_digit, "manifest.json is damaged"),
        (lambda c: (c / "manifest.sha256").unlink(), "cannot read .*manifest.sha256"),
        (
            lambda c: edit_manifest(c, lambda m: m["files"].pop()),
            r"hold \d+ rows where .* lists \d+",
        ),
        (
            lambda c: edit_manifest(c, lambda m: m["tables"].pop()),
            "only 1 of .* weight was not saved",
        ),
    ],
)
def test_a_damaged_or_partial_checkpoint_loads_nothing(lab, saved, damage, message):
    damage(saved[1])
    trainer = new_trainer(lab, 2)
    with pytest.raises(ClientError, match=f"INVALID_ARGUMENT: .*{message}"):
        trainer.start_restore(saved[1], weights_only=True).reply()
    untouched = new_trainer(lab, 1)
    assert (trainer.pull("rows", IDS) == untouched.pull("rows", IDS)).all()
    assert (trainer.pull("weight") == 1).all()


def test_every_trainer_hears_of_a_mismatch_with_counts(lab, saved):
    job = lab.job(trainers=2).start()
    for trainer in job.trainers:
        open_model(trainer, dim=6)
        trainer.start_restore(saved[1], weights_only=True)
    for trainer in job.trainers:
        with pytest.raises(ClientError, match=r"1 of its 2 .*saved as \[any, 5\], not \[any, 6\]"):
            trainer.reply()


def test_a_checkpoint_taken_under_load_holds_exactly_the_pushes_that_it_lists(lab):
    job = lab.job(servers=3, trainers=3).start()
    for trainer in job.trainers:
        trainer.open_table("t", 3)
    ids = np.arange(300)
    for rank in (1, 2):
        job.trainers[rank].start_push(("t", ids, np.tile(-np.eye(3)[rank], (300, 1))), times=1500)
    cuts = set()
    for _ in range(20):
        checkpoint = job.trainers[0].save(lab.folder / "saved")
        steps = json.loads((checkpoint / "manifest.json").read_text())["trainer_steps"]
        weights = tensors_of(checkpoint)["t/weights"]
        assert weights.shape == (300 if any(steps) else 0, 3)
        assert (weights == steps).all()
        cuts.add(tuple(steps))
    assert len(cuts) > 1
    for rank in (1, 2):
        job.trainers[rank].reply()
    assert (job.trainers[0].pull("t", ids) == [0, 1500, 1500]).all()


def test_saving_never_replaces_an_earlier_checkpoint(lab, saved):
    trainer, first = saved
    second = trainer.save(first.parent)
    assert sorted(path.name for path in first.parent.iterdir()) == ["latest", "step-5", "step-5.2"]
    assert (first.parent / "latest").resolve() == second.resolve()


def test_increments_hold_the_changed_rows_and_load_on_any_number_of_pservers(lab, saved):
    original, full = saved
    chain = []
    for ids in ([3, 4, 900], [4, 5], [6]):
        original.push(("rows", ids, np.ones((len(ids), 5))))
        chain.append(original.save(full.parent, increments=2))
        assert (sorted(tensors_of(chain[-1])["rows/ids"]) == ids) == (len(chain) <= 2)
    assert len(tensors_of(chain[0])["weight/ids"]) == 0

    restored = new_trainer(lab, 3)
    assert restored.start_restore(chain[1]).reply() == 7
    restored.push(("rows", [6], np.ones((1, 5))))
    expected, found = tensors_of(chain[2]), tensors_of(restored.save(lab.folder / "again"))
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert np.array_equal(tensor, found[name]), name

    flip_a_byte(full)
    with pytest.raises(ClientError, match=r"step-5/shard-1-of-2.safetensors is damaged"):
        restored.start_restore(chain[1]).reply()
    shutil.rmtree(full)
    with pytest.raises(ClientError, match="step-6 builds on step-5: cannot read"):
        restored.start_restore(chain[1]).reply()
    shutil.copytree(chain[2], full)
    with pytest.raises(ClientError, match="step-5, but the checkpoint of that name is another"):
        restored.start_restore(chain[1]).reply()


def test_a_checkpoint_of_format_2_still_loads(lab):
    """Ids 1 to 3 were pushed -1 twice and id 4 once before step-2, and id 1 again before step-3."""
    folder = shutil.copytree(ROOT / "tests/cluster/format_2", lab.folder / "old")
    (trainer,) = lab.job(servers=3).start().trainers
    trainer.open_table("rows", 2, admit_after=2, evict_after=4)
    trainer.open_tensor("weight", np.zeros(3))
    assert trainer.start_restore(folder / "step-3").reply() == 3
    assert trainer.pull("weight").tolist() == [1, 2, 3]
    assert trainer.pull("rows", [1, 2, 3, 4])[:, 0].tolist() == [2, 1, 1, 0]
    # Id 4's sighting and the ages of ids 2 and 3 were saved too.
    trainer.push(("rows", [4], [[-1, -1]]), times=3)
    assert trainer.pull("rows", [1, 2, 3, 4])[:, 0].tolist() == [2, 0, 0, 3]


def test_a_checkpoint_of_format_1_still_loads(lab):
    checkpoint = shutil.copytree(ROOT / "tests/cluster/format_1", lab.folder / "old")
    (trainer,) = lab.job(servers=3).start().trainers
    trainer.open_table("rows", 2, optimizer="adam")
    trainer.open_tensor("weight", np.zeros(1030))
    assert trainer.start_restore(checkpoint).reply() == 1
    expected = json.loads((checkpoint / "expected.json").read_text())
    assert trainer.pull("rows", expected["ids"]).tolist() == expected["rows"]
    assert (trainer.pull("weight") == np.arange(1030)).all()
