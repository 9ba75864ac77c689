"""What the manual shows is true."""

import contextlib
import re

import numpy as np
import pytest

from tests.cluster.harness import PROGRAMS, ROOT, Process

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.exclusive
def test_the_readmes_commands_run_and_their_checkpoint_opens_in_numpy(lab):
    (lab.folder / "edges.csv").write_text("".join(f"{i},{(i + 2) % 40}\n" for i in range(40)))
    (lab.folder / "labels.csv").write_text("".join(f"{i},{i % 2}\n" for i in range(40)))
    (lab.folder / "scans").mkdir()
    np.savez(lab.folder / "scans/a.npz", points=np.eye(3), labels=[0, 1, 2])
    quick_start, own_data, _ = blocks(ROOT / "README.md", "sh")
    script = quick_start.removesuffix("tools/test\n") + own_data
    process = Process(lab, ["sh", "-ec", script.replace("tools/", f"{PROGRAMS}/")], {})
    assert process.wait() == 0, process.log
    assert "checkpoint: checkpoints/step-150" in process.output
    assert (lab.folder / "predictions/a.pred.png").exists()

    names = {}
    with contextlib.chdir(lab.folder):
        exec(blocks(ROOT / "docs/checkpoints.md", "python")[0], names)
    assert names["tensor"].shape == (256, 6)
    assert names["tensor"].all()
