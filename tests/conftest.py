import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.cluster.harness", "tests.training.toy")

from tests.cluster.harness import ROOT, Lab  # noqa: E402


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def graphs():
    """The folder of real graphs, which are not ours to distribute."""
    folder = Path(os.environ.get("SHARDLINE_TEST_DATA", ROOT.parent / "shared/data")) / "graph"
    if not folder.is_dir():
        pytest.skip("no real graphs; set SHARDLINE_TEST_DATA")
    return folder.resolve()
