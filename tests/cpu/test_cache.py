"""The cache saves time when it can, and never runs wrong code."""

import os
import subprocess
import sys

import numpy as np
import pytest

from briskfit.backends.cpu import CpuBackend, cache
from briskfit.graph import primitives
from briskfit.graph.program import ROWS, Program
from briskfit.graph.tracer import trace
from cpu.steps import runnable_targets


def check_scaling(factor, target="host"):
    """Compile x·factor as a new process would, and check its result."""
    cache.clear_memory()
    x = primitives.placeholder((ROWS,), float)
    compiled = CpuBackend(runnable_targets()[target]).compile(
        Program([x], [(trace(x) * factor).node])
    )
    np.testing.assert_array_equal(compiled.call(np.arange(5.0))[0], np.arange(5.0) * factor)


def files():
    return sorted(cache.directory().iterdir(), key=os.path.getmtime)


def test_the_key_holds_the_graph_the_processor_and_the_versions(compilations, monkeypatch):
    for factor, target, total in [
        (2, "host", 1),
        (2, "host", 1),
        (3, "host", 2),
        (2, "neon-shaped", 3),
    ]:
        check_scaling(factor, target)
        assert len(compilations) == total
    monkeypatch.setattr(cache, "_versions", lambda: "another")
    check_scaling(2)
    assert len(compilations) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[: len(own) // 2],
        lambda own, other: b"",
        lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:],
        lambda own, other: other,
    ],
)
def test_a_damaged_or_misplaced_file_is_compiled_again(damage, compilations):
    check_scaling(2)
    (first,) = files()
    check_scaling(3)
    (second,) = set(files()) - {first}
    first.write_bytes(damage(first.read_bytes(), second.read_bytes()))
    check_scaling(2)
    check_scaling(2)
    assert len(compilations) == 3


def test_a_folder_that_cannot_be_written_costs_only_time(compilations, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BRISKFIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    check_scaling(2)
    check_scaling(2)
    assert len(compilations) == 2


def test_the_oldest_files_go_when_the_cache_is_full_and_no_others(compilations, monkeypatch):
    check_scaling(2)
    (oldest,) = files()
    os.utime(oldest, (0, 0))
    (cache.directory() / "notes.txt").write_bytes(bytes(100_000))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * oldest.stat().st_size)
    check_scaling(3)
    check_scaling(4)
    assert len(files()) == 3 and not oldest.exists() and (cache.directory() / "notes.txt").exists()


def test_processes_share_it_and_a_warm_one_never_imports_the_compiler(tmp_path):
    script = (
        "import sys, numpy, briskfit; assert briskfit.jit(numpy.sum)(numpy.ones(9)) == 9;"
        "print('briskfit.backends.cpu.compiler' in sys.modules)"
    )
    options = {"env": os.environ | {"BRISKFIT_CACHE_DIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    racing = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(3)]
    assert b"True" in [process.communicate()[0].strip() for process in racing]
    assert all(process.returncode == 0 for process in racing)
    assert (
        subprocess.run([sys.executable, "-c", script], check=True, **options).stdout.strip()
        == b"False"
    )
