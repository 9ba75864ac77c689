import os

import pytest

import shardline


@pytest.fixture
def worker(monkeypatch, lab):
    """One that trains alone, in this process."""
    for name in set(os.environ) - set(lab.environment({})):
        monkeypatch.delenv(name)
    with shardline.init() as worker:
        yield worker
