"""`shardline export` writes what a pull returns, for plain PyTorch and NumPy."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.torch import load_file

from tests.cluster.harness import PROGRAMS

IDS = np.array([*range(0, 900, 3), 2**63, 2**64 - 1], np.uint64)


@pytest.fixture
def expected(lab):
    """Saves an incremental checkpoint from three pservers."""
    (trainer,) = lab.job(servers=3).start().trainers
    random = np.random.default_rng(0)
    trainer.open_table("user/id", 5, optimizer="adam", init_range=1)
    trainer.open_table("unused", 2)
    trainer.open_tensor("fc.weight", random.normal(size=(7, 3, 201)))
    trainer.open_tensor("fc.bias", [1, 2, 3])
    for ids in (IDS[:200], IDS[150:]):
        trainer.push(("user/id", ids, random.normal(size=(len(ids), 5))))
        trainer.save(lab.folder / "saved", increments=1)
    return {
        "user/id.ids": IDS,
        "user/id.rows": trainer.pull("user/id", IDS),
        "unused.ids": np.zeros(0, np.uint64),
        "unused.rows": np.zeros((0, 2), np.float32),
        "fc.weight": trainer.pull("fc.weight"),
        "fc.bias": trainer.pull("fc.bias"),
    }


def test_both_formats_hold_each_tensor_in_its_shape_and_each_table_by_id(lab, expected):
    assert (
        lab.shardline("export", "saved", "--output", "out/m.safetensors", "--json").result()["step"]
        == 2
    )
    assert lab.shardline("export", "saved", "--output", "arrays/", "--format", "npy").wait() == 0
    tensors = {k: v.numpy() for k, v in load_file(lab.folder / "out/m.safetensors").items()}
    arrays = {p.stem.replace("%2F", "/"): np.load(p) for p in (lab.folder / "arrays").glob("*.npy")}
    for found in (tensors, arrays):
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(found[name], values, name, strict=True)


def test_a_mistake_or_damage_is_named_and_nothing_is_overwritten(lab, expected):
    (lab.folder / "model.safetensors").write_text("mine")
    for arguments, message in [
        (["saved"], "one checkpoint and --output"),
        (["saved", "--output", "x.npz"], "add --format npy"),
        (["saved", "--output", "x.pt"], "name a .safetensors file"),
        (["saved", "--output", "saved", "--format", "npy"], "not empty"),
        (["saved", "--output", "saved/latest/shard-0-of-3.safetensors"], "inside a checkpoint"),
    ]:
        assert message in lab.shardline("export", *arguments).refusal()
    (lab.folder / "saved/step-1/shard-2-of-3.safetensors").unlink()
    error = lab.shardline("export", "saved", "--output", "model.safetensors").refusal()
    assert "step-1/shard-2-of-3.safetensors" in error
    assert (lab.folder / "model.safetensors").read_text() == "mine"
    assert not list(lab.folder.glob("*.part"))


def test_the_rows_can_be_left_out(lab, expected):
    assert lab.shardline("export", "saved", "--output=m.safetensors", "--rows=false").wait() == 0
    assert load_file(lab.folder / "m.safetensors").keys() == {"fc.weight", "fc.bias"}


def peak_and_screen(lab, *arguments):
    """The most memory that a command takes, and what it shows on a terminal."""
    screen, terminal = pty.openpty()
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, timeout=100)"
    )
    measure += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, PROGRAMS / "shardline", *arguments]
    shown = b""
    with subprocess.Popen(
        command, cwd=lab.folder, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        output = process.stdout.read()
    os.close(screen)
    assert process.returncode == 0, shown
    return int(output.split()[-1]) * 1024, shown.decode()


def test_a_large_table_is_sorted_and_verified_in_pieces_behind_a_progress_bar(lab):
    (trainer,) = lab.job(servers=2).start().trainers
    trainer.open_table("t", 128)
    rows = 1_000_000
    for ids in np.split(np.arange(rows), 20):
        trainer.push(("t", ids, np.broadcast_to(-ids[:, None], (len(ids), 128))))
    trainer.save(lab.folder / "saved")
    idle, _ = peak_and_screen(lab, "--version")
    peak, screen = peak_and_screen(lab, "export", "saved", "--output=out", "--format=npy")
    assert peak - idle < rows * 512 / 2
    assert re.search(r"\[#* *\] exporting +\d+%", screen)
    np.testing.assert_array_equal(np.load(lab.folder / "out/t.ids.npy"), np.arange(rows))
    assert (np.load(lab.folder / "out/t.rows.npy", mmap_mode="r") == np.arange(rows)[:, None]).all()
    assert not list(lab.folder.glob("out.*"))
    peak, screen = peak_and_screen(lab, "inspect", "saved")
    assert peak - idle < rows * 512 / 8
    assert "verifying" in screen
    for name in ("saved", "out"):
        shutil.rmtree(lab.folder / name)
