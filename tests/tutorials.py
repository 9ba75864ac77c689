"""Follows a page of docs/tutorials as a reader would, with the test data in place of downloads."""

import re
import shutil

import pytest

from tests.cluster.harness import ROOT, Process
from tests.conftest import real_data

NAMES = sorted(page.stem for page in (ROOT / "docs/tutorials").glob("*.md"))
# By the end of their address.
DOWNLOADS = {
    "ml-latest-small.zip": ("ctr", "ml-latest-small"),
    "facebook_edges.csv": ("graph", "facebook/facebook_edges.csv"),
    "facebook_target.csv": ("graph", "facebook/facebook_target.csv"),
    "cora.npz": ("graph", "cora/cora.npz"),
    "b9_training.ply": ("points", "aerial/b9_training.ply"),
    "000008.bin": ("points", "lidar/kitti_000008.bin"),
}
DECIMAL = r"(\d+\.\d+)"


def download(command, folder):
    words = command.split()
    name = words[-1].rsplit("/", 1)[1]
    kind, path = DOWNLOADS[name]
    source = real_data(kind) / path
    if source.is_dir():
        shutil.make_archive(folder / source.name, "zip", source.parent, source.name)
    else:
        shutil.copyfile(source, folder / (words[words.index("-o") + 1] if "-o" in words else name))


def check_shown(expected, output):
    """Each line must be there. A number with a point may be off by three in its last digit."""
    for line in expected.splitlines():
        parts = re.split(DECIMAL, line)
        found = re.search(r"(\d+(?:\.\d+)?)".join(map(re.escape, parts[::2])), output)
        assert found, f"{line!r} is not in:\n{output}"
        for shown, number in zip(parts[1::2], found.groups(), strict=True):
            last_digit = 10.0 ** -len(shown.split(".")[1])
            assert float(number) == pytest.approx(float(shown), abs=3 * last_digit), line


def follow(name, lab, variables, backends=()):
    """Leaves out the commands for other back ends than the local one and `backends`."""
    page = (ROOT / f"docs/tutorials/{name}.md").read_text()
    output = None
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            (lab.folder / file[1]).write_text(text)
        elif language == "text":
            if output is not None:
                check_shown(text, output)
        elif set(re.findall(r"--backend (\w+)", text)) <= set(backends):
            for command in re.findall(r"^curl .*", text, re.M):
                download(command, lab.folder)
            script = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + re.sub(
                r"(?m)^curl .*", "", text
            )
            process = Process(lab, ["bash", "-ec", script], variables)
            assert process.wait(600) == 0, process.log
            output = process.output
        else:
            output = None
