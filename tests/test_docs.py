"""What the manual shows is true."""

import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import tutorials
from tests.cluster.harness import PROGRAMS, ROOT, SITE_PACKAGES, Process

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]

INSTALLED = {
    "PATH": f"{PROGRAMS}:{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": SITE_PACKAGES,
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_chart_shows_the_table(lab):
    chart = Process(lab, [sys.executable, ROOT / "tools/benchmarks/chart.py"], {})
    assert chart.wait() == 0, chart.log
    assert chart.output == (ROOT / "docs/performance.svg").read_text()


@pytest.mark.parametrize("name", tutorials.NAMES)
def test_a_tutorial_gives_the_output_that_it_shows(lab, name):
    tutorials.follow(name, lab, INSTALLED)


def test_the_site_has_both_apis_and_fails_on_a_broken_link(lab):
    checkout = lab.folder / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    build = Process(
        lab, [checkout / "tools/docs", "site"], {"SHARDLINE_CACHE": Path(sys.prefix).parent}
    )
    assert build.wait(900) == 0, build.log
    index = json.loads((lab.folder / "site/search/search_index.json").read_text())
    texts = {entry["location"]: entry["text"] for entry in index["docs"]}
    assert "Has the job share a model's weights" in texts["python.html#shardline.Worker.distribute"]
    assert "Reads weights." in (lab.folder / "site/cpp/classshardline_1_1Worker.html").read_text()

    with (checkout / "docs/glossary.md").open("a") as page:
        page.write("\n[a](api.md#no-such-heading) [b](../no_such_file.cc)\n")
    build = build.again()
    assert build.wait() == 1
    assert "no-such-heading" in build.log and "no_such_file.cc" in build.log


def test_the_readmes_program_runs(lab):
    (lab.folder / "train.py").write_text(blocks(ROOT / "README.md", "python")[0])
    process = Process(lab, ["sh", "-ec", blocks(ROOT / "README.md", "sh")[1]], INSTALLED)
    assert process.wait() == 0, process.log
    tutorials.check_shown(blocks(ROOT / "README.md", "text")[0], process.output)


@pytest.mark.punctual
def test_the_readmes_first_job_runs_and_its_checkpoint_opens_in_numpy(lab):
    script = blocks(ROOT / "README.md", "sh")[2].removesuffix("tools/test\n")
    process = Process(lab, ["sh", "-ec", script.replace("tools/", f"{PROGRAMS}/")], {})
    assert process.wait() == 0, process.log
    assert "checkpoint: checkpoints/step-150" in process.output

    names = {}
    with contextlib.chdir(lab.folder):
        exec(blocks(ROOT / "docs/checkpoints.md", "python")[-1], names)
    assert names["tensor"].shape == (256, 6)
    assert names["tensor"].all()


def run_briefly(lab, commands):
    script = "".join(commands).replace("\\\n", "").replace("tools/", f"{PROGRAMS}/")
    script = re.sub(r" train .*", r"\g<0> --steps 2 --warmup_steps 0", script)
    process = Process(lab, ["sh", "-ec", script], {})
    assert process.wait(900) == 0, process.log
    return process.output


@pytest.mark.parametrize("model", ["graphsage", "minkunet", "bmn", "psenet"])
def test_a_models_page_begins_with_commands_that_run(lab, model):
    assert "steps: 2" in run_briefly(lab, blocks(ROOT / f"docs/{model}.md", "sh")[:1])


@pytest.mark.slow
def test_the_minkunet_pages_commands_run_on_real_data(lab, points):
    (lab.folder / "scan.ply").symlink_to(points / "indoor/frag_115.ply")
    (lab.folder / "scan.bin").symlink_to(points / "lidar/kitti_000008.bin")
    (lab.folder / "semantickitti").symlink_to(points / "semantickitti")
    commands = blocks(ROOT / "docs/minkunet.md", "sh")[1:]
    assert "test_miou" in run_briefly(lab, commands + blocks(ROOT / "docs/operators.md", "sh"))
    assert (lab.folder / "voxels.npz").exists()


@pytest.mark.slow
def test_the_bmn_pages_commands_run_on_real_data(lab, video):
    (lab.folder / "activitynet").symlink_to(video / "activitynet")
    (lab.folder / "proposals").symlink_to(video / "activitynet/sample_detection_prediction.json")
    assert "auc: " in run_briefly(lab, blocks(ROOT / "docs/bmn.md", "sh")[1:])


@pytest.mark.slow
def test_the_psenet_pages_commands_run_on_real_data(lab, icdar, resnet50):
    (lab.folder / "gt.zip").symlink_to(icdar / "eval/gt.zip")
    (lab.folder / "words").symlink_to(icdar / "eval/pixellinkch4.zip")
    (lab.folder / "model.safetensors").symlink_to(resnet50)
    (lab.folder / "icdar2015").mkdir()
    for number in [*range(1, 9), 251]:
        for name in (f"images/img_{number}.jpg", f"gt/gt_img_{number}.txt"):
            (lab.folder / "icdar2015" / name.split("/")[1]).symlink_to(icdar / name)
    output = run_briefly(lab, blocks(ROOT / "docs/psenet.md", "sh")[1:])
    assert "hmean: 0.8227" in output
    assert "test_hmean" in output
