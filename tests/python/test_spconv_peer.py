"""shardline.spconv against spconv 2.3.8 itself, from spconv's own state_dicts."""

import os

import pytest
import torch

from tests.cluster.harness import ROOT, Process


def error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return float((actual - expected).abs().max() / expected.abs().max())


def test_the_same_code_gives_spconvs_results(lab, points, monkeypatch, record_property):
    python = os.environ.get("SHARDLINE_TEST_SPCONV_PYTHON") or pytest.skip("needs tools/test")
    monkeypatch.syspath_prepend(ROOT / "examples")
    from tests.python import spconv_cases

    for path in (ROOT / "examples/spconv_networks.py", ROOT / "tests/python/spconv_cases.py"):
        changed = path.read_text().replace("shardline.spconv", "spconv.pytorch")
        (lab.folder / path.name).write_text(changed)
    read = spconv_cases.spconv_networks.read_scan
    scans = [read(points / f"lidar/kitti_00000{number}.bin") for number in (1, 8)]
    torch.save(scans, lab.folder / "scans.pt")
    peer = Process(lab, [python, "spconv_cases.py", "scans.pt", "results.pt"], {})
    assert peer.wait(300) == 0, peer.log
    expected, states = torch.load(lab.folder / "results.pt")

    found, _ = spconv_cases.results(scans, states)
    errors = {
        name: max(error(*pair) for pair in zip(found[name], theirs, strict=True))
        for name, theirs in expected.items()
    }
    record_property("errors", {name: errors[name] for name in ("backbone", "unet")})
    assert {name: each for name, each in errors.items() if not each <= 1e-4} == {}
