"""The `briskfit` command, run as a process."""

import re
import subprocess
import sys

from numpy.testing import assert_array_equal

import briskfit
from briskfit.cli.demo import load_digits


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_the_demo_learns_the_digits():
    result = python("-m", "briskfit", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert float(re.search(r"accuracy: ([\d.]+)% on 360 ", result.stdout)[1]) >= 96
    assert re.search(r"[1-9][\d,]* samples per second", result.stdout)


def test_a_bad_option_gets_a_message_and_no_traceback():
    result = python("-m", "briskfit", "demo", "--epochs", "0")
    assert result.returncode == 2
    assert "epochs" in result.stderr
    assert "Traceback" not in result.stderr


def test_version():
    assert python("-m", "briskfit", "--version").stdout == f"briskfit {briskfit.__version__}\n"


def test_importing_the_library_loads_nothing_that_only_the_command_needs():
    loaded = python("-c", "import sys, briskfit, briskfit.cli; print(*sys.modules)").stdout.split()
    assert "briskfit.cli" in loaded
    assert {"typer", "rich"}.isdisjoint(loaded)


def test_the_bundled_digits_are_scikit_learns(need):
    original = need("sklearn.datasets").load_digits()
    images, labels = load_digits()
    assert_array_equal(images, original.images)
    assert_array_equal(labels, original.target)
