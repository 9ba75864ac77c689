import json
import os
import signal
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "tests.cluster.harness",
    "tests.launcher.jobs",
    "tests.launcher.sites",
    "tests.training.toy",
    "tests.tutorials",
)

from tests.cluster.harness import ROOT, SITE_PACKAGES, Lab  # noqa: E402

sys.path.insert(0, str(SITE_PACKAGES))

# A shell starts background jobs with SIGINT ignored. Children inherit that, but not a handler.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(params=[True, False], ids=["shared memory", "tcp"])
def shared(request, lab):
    """Runs a test with each way for rows to travel."""
    lab.variables["SHARDLINE_SHARED_MEMORY"] = int(request.param)
    return request.param


@pytest.fixture
def record_property(record_property):
    """As text, because NumPy's numbers cannot pass between pytest's processes."""
    return lambda name, value: record_property(name, json.dumps(value, default=float))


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


@pytest.fixture
def ctr():
    return real_data("ctr")


@pytest.fixture
def icdar():
    return real_data("text/icdar2015")


@pytest.fixture
def video():
    return real_data("video")


@pytest.fixture
def resnet50():
    """ImageNet weights, which are downloaded once (100 MB)."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors", etag_timeout=10)
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download timm/resnet50.a1_in1k: {error}")
