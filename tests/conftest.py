"""Fixtures and settings that every test shares."""

import importlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

DEVICES = ["cpu", "webgpu"]

# The same examples on every run. A first compile is slow, so examples have no deadline.
settings.register_profile(
    "briskfit", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("briskfit")


def pytest_configure(config):
    # Set before collection, so that nothing ever reads or writes the user's own cache.
    folder = tempfile.mkdtemp(prefix="briskfit-tests-")
    os.environ["BRISKFIT_CACHE_DIR"] = folder
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def fail_if_skipped_in_ci(report):
    """CI installs every optional dependency, so a skip there means that something went untested."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI=true. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """The shared tables include 64-bit cases, which some adapters cannot run."""
    from briskfit.backends import describe_device
    from briskfit.errors import DeviceError

    try:
        return (yield)
    except DeviceError as error:
        if "computes in" in str(error) and not describe_device("webgpu").float64:
            pytest.skip(str(error))
        raise


@pytest.fixture(scope="session")
def need():
    """`need("torch")` imports an optional module, or skips the test."""
    os.environ.setdefault("KERAS_BACKEND", "jax")

    def load(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            pytest.skip(f"needs {name}: {error}")

    return load


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data, next to the checkout")
    return folder


def backend_or_skip(device):
    from briskfit.backends import get_backend
    from briskfit.errors import DeviceError

    try:
        return get_backend(device)
    except DeviceError as error:
        pytest.skip(f"needs a WebGPU adapter: {error}")


@pytest.fixture(scope="session", params=DEVICES)
def backend(request):
    return backend_or_skip(request.param)


@pytest.fixture
def gpu():
    return backend_or_skip("webgpu")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The programs compiled to native code during the test, which starts with empty caches."""
    from briskfit import transforms
    from briskfit.backends.cpu import cache, compiler

    programs = []
    original = compiler.compile_program

    def counted(program, *arguments, **options):
        programs.append(program)
        return original(program, *arguments, **options)

    monkeypatch.setattr(compiler, "compile_program", counted)
    monkeypatch.setenv("BRISKFIT_CACHE_DIR", str(tmp_path / "compiled"))
    cache.clear_memory()
    transforms._compile.cache_clear()
    return programs
