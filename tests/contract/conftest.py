import pytest

from tests.support import fits


@pytest.fixture(params=fits.KINDS)
def kind(request):
    return request.param


@pytest.fixture
def fit(kind):
    return fits.fitted(kind)


@pytest.fixture
def new():
    return fits.rows().iloc[[7, 3, 3, 250, 11]]
