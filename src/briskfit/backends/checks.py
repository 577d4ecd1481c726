"""What every back end checks before it runs a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit.backends.protocol import Steps, Values
from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError
from briskfit.graph.program import Program


def check_state(program: Program, state: Sequence[Any]) -> None:
    forms = [(tensor.shape, tensor.dtype) for tensor in state]
    if forms != [(node.shape, node.dtype) for node in program.state]:
        raise ShapeError(f"The program's state is {list(program.state)}, but got tensors {forms}.")
    if len(set(state)) != len(state):
        raise ArgumentError("A tensor may stand for only one part of a program's state.")


def check_inputs(program: Program, inputs: Sequence[Values]) -> dict[str, int]:
    """Check the arrays' shapes and types, and return the symbols that they give."""
    symbols = program.bind([array.shape for array in inputs])
    for position, (array, node) in enumerate(zip(inputs, program.inputs, strict=True)):
        if array.dtype != node.dtype:
            raise ArgumentTypeError(
                f"Input {position} must be a {node.dtype} array, got {array!r}."
            )
    return symbols


def step_table(program: Program, steps: Steps) -> Values:
    """A row for each step, with the values of the stepped symbols."""
    table = np.array([steps[name] for name in program.stepped], np.int64, order="F").T
    # `argmin` takes a third of the time of `min` to start.
    if table.ndim != 2 or (table.size and table.item(table.argmin()) < 0):
        raise ArgumentError("A run needs, for each stepped symbol, an array of integers from 0.")
    return table
