import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.cluster.harness", "tests.training.toy")

from tests.cluster.harness import ROOT, Lab  # noqa: E402


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


def real_data(kind):
    """A folder of real data, which is not ours to distribute."""
    folder = Path(os.environ.get("SHARDLINE_TEST_DATA", ROOT.parent / "shared/data")) / kind
    if not folder.is_dir():
        pytest.skip(f"no real data in {kind}/; set SHARDLINE_TEST_DATA")
    return folder.resolve()


@pytest.fixture
def graphs():
    return real_data("graph")


@pytest.fixture
def points():
    return real_data("points")
