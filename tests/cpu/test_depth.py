"""A deep model costs the compiler no more for each layer than a shallow one does."""

import re

import numpy as np
import pytest

from briskfit.backends import get_backend
from briskfit.backends.cpu import compiler
from briskfit.backends.cpu.emit_kernel import KernelPrinter
from briskfit.backends.cpu.target import host
from briskfit.backends.cpu.tiling import Tiler
from briskfit.lowering import lower
from briskfit.lowering.kernels import conflicts, dependences
from cpu.fences import install_fences
from cpu.steps import Step, dense, draw, recurrent, squared_error


def normalised(depth):
    def loss(x, y, weight):
        for _ in range(depth):
            x = np.tanh((x - x.mean(0)) @ weight(64, 64))
        return squared_error(x, y, weight)

    return Step(loss, (64,), 128)


def source(step):
    return compiler.to_source(step.program, host(), {})


def test_repeated_layers_are_printed_once(monkeypatch):
    printed, original = [], KernelPrinter._print
    monkeypatch.setattr(KernelPrinter, "_print", lambda *x: printed.append(1) or original(*x))
    source(Step(dense(*[16] * 6), (4,), 32))
    shallow = len(printed)
    printed.clear()
    source(Step(dense(*[16] * 16), (4,), 32))
    assert len(printed) < shallow + 10  # Each of the ten more layers has several kernels.


@pytest.mark.parametrize(
    "step",
    [normalised(3), Step(recurrent, (5, 7), 32), Step(*draw(4), 50), Step(*draw(9), 300)],
    ids=["normalised", "recurrent", "drawn", "drawn again"],
)
def test_remembering_equal_kernels_changes_no_code(step, monkeypatch):
    shared = source(step)
    monkeypatch.setattr(KernelPrinter, "_key", lambda *_: object())
    monkeypatch.setattr(Tiler, "_tiled", Tiler._best_tile)
    assert source(step) == shared


def test_many_phases_go_into_several_functions_that_run_in_order():
    step = normalised(8)
    assert len(re.findall("define internal void", source(step))) > 1
    step.check(get_backend(), *step.data([128, 5, 150]))


def test_the_many_temporaries_of_a_deep_model_do_not_overlap(monkeypatch):
    step = Step(dense(*[24] * 16), (24,), 32)
    inputs, steps = step.data([32, 70, 3])
    step.check(get_backend(), list(map(install_fences(monkeypatch, True), inputs)), steps)


def test_dependences_are_the_conflicts_with_earlier_steps():
    steps = lower(normalised(2).program) + lower(Step(recurrent, (5, 7), 32).program)
    assert dependences(steps) == [
        {i for i, earlier in enumerate(steps[:position]) if conflicts(earlier, step)}
        for position, step in enumerate(steps)
    ]
