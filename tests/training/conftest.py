import pytest

from tests.training import toy


@pytest.fixture
def data(lab):
    """Generated, and saved where toy jobs look for it."""
    return toy.generate(lab.folder)
