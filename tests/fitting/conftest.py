"""Fixtures for the tests of fitting."""

import math

import pytest

from briskfit.fitting import single


@pytest.fixture
def on_numpy(monkeypatch):
    """Single fits never compile, whatever earlier tests have run."""
    monkeypatch.setattr(single, "_REPEATED_SECONDS", math.inf)


@pytest.fixture(params=["numpy", "compiled"])
def both_drivers(request, monkeypatch):
    """Runs a test with single fits on NumPy, and again with them compiled at once."""
    monkeypatch.setattr(single, "_REPEATED_SECONDS", math.inf if request.param == "numpy" else -1)
    return request.param


@pytest.fixture(scope="session")
def optimize(need):
    return need("scipy.optimize")
