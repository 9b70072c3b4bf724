import matplotlib
import pytest

from tests.support.stock_r import StockR

pytest_plugins = ["tests.support.without_r"]
matplotlib.use("agg")


@pytest.fixture(scope="session")
def r():
    """Stock R. If it cannot be installed, the tests that need it fail."""
    with StockR() as session:
        yield session


@pytest.fixture(params=["r", "numpy"])
def engine(request):
    return request.param


@pytest.fixture
def wine(r):
    codes = r("data.matrix(ordinal::wine)").astype(int)
    return codes.assign(
        temp=codes.temp.map({1: "cold", 2: "warm"}), contact=codes.contact.map({1: "no", 2: "yes"})
    )
