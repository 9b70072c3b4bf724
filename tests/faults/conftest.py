import pytest

from tests.faults.kinds import sample


@pytest.fixture
def rows():
    return sample()
