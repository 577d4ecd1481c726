import importlib

import pytest


@pytest.fixture(scope="session")
def ours(need):
    need("sklearn")
    # A fault in our own imports must fail, where `need` would skip.
    return importlib.import_module("briskfit.sklearn")


@pytest.fixture(scope="session")
def theirs(need):
    return need("sklearn.neural_network")
