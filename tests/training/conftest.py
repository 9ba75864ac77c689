import pytest

pytest.register_assert_rewrite("tests.training.toy")

from tests.training import toy  # noqa: E402


@pytest.fixture
def data(lab):
    """Generated, and saved where toy jobs look for it."""
    return toy.generate(lab.folder)
