import pytest


@pytest.fixture(scope="session")
def ours(need):
    need("sklearn")
    return need("briskfit.sklearn")


@pytest.fixture(scope="session")
def theirs(need):
    return need("sklearn.neural_network")
