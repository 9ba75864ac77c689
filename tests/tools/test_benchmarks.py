"""Every benchmark runs, on small input, and its sides agree."""

import re
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import ROOT, Process

CASES = re.findall(r"^  (\w[\w |]*)\)$", (ROOT / "tools/compare").read_text(), re.M)


@pytest.mark.slow
@pytest.mark.parametrize("name", " | ".join(CASES).split(" | "))
def test_a_benchmark_runs(lab, points, graphs, name):
    variables = {"SHARDLINE_CACHE": Path(sys.prefix).parent, "SHARDLINE_TEST_DATA": points.parent}
    run = Process(lab, [ROOT / "tools/compare", "--small", name], variables)
    # The first also installs its peer.
    run.wait(1800)
    assert run.result()["name"] == name
