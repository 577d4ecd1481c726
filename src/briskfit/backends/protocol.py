"""What every back end offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from briskfit.graph.program import Program

Values = NDArray[Any]
#: For each stepped symbol of a program, its value at each step.
Steps = Mapping[str, Values | Sequence[int]]


class DeviceInfo(NamedTuple):
    """A device that works here."""

    #: What to pass as `device`.
    name: str
    #: The processor or the GPU, as its driver calls it.
    adapter: str
    #: "processor", "discrete GPU", "integrated GPU", "GPU" or "software".
    kind: str
    float64: bool


class Tensor(Protocol):
    """An array that lives on a device, in a layout that the back end chooses."""

    def read(self) -> Values:
        """A copy on the host."""

    def write(self, values: Values) -> None:
        """Overwrite the contents, with an array of the same shape. Executables see the change."""


class Run(NamedTuple):
    """What came of a run of steps."""

    #: For each output, its values at every step that ran, stacked.
    outputs: list[Values]
    #: Whether the last of those steps tripped the guard, which ended the run.
    diverged: bool


class Counter(Protocol):
    """Anything that counts steps, as an optimizer does."""

    iterations: int


class Executable(Protocol):
    """A compiled program, bound to its state. Several threads may call it at once.

    Inputs must have exactly the program's types and shapes, which is checked. They may have any
    strides. The CPU reads them in place; another device copies them at each call, unless they
    are in the scope of `briskfit.backends.holding`.
    """

    @property
    def call(self) -> Callable[..., list[Values]]:
        """`call(*inputs)` runs a program with no stepped symbols once, and returns its outputs."""

    def run(self, inputs: Sequence[Values], steps: Steps, counter: Counter | None = None) -> Run:
        """Run the steps. `counter` goes up by those that ran, even if Ctrl-C ends the run."""


@runtime_checkable
class Bindable(Protocol):
    """An executable whose calls can be so short that checking their inputs is much of them."""

    def bind(self) -> Callable[[Values], Values]:
        """`call`, for a program of one input and one output. It checks only its first input.

        The caller vouches that every later one is an array of that shape, strides and type.
        """


@runtime_checkable
class Queued(Protocol):
    """An executable that feeds a queue from Python, and waits for its results only at the end.

    Its runs notice Ctrl-C by themselves, so a caller should not cut them into slices.
    """

    def run_queued(
        self,
        inputs: Sequence[Values],
        steps: Steps,
        progress: Callable[[int], None],
    ) -> Run:
        """`run`. Every so often, `progress` is told how many steps have been handed over."""


def run_counted(
    queue: Queued,
    inputs: Sequence[Values],
    steps: Steps,
    counter: Counter | None,
    progress: Callable[[int], None],
) -> Run:
    """`run_queued`, with `counter` kept as `Executable.run` keeps it."""
    if counter is None:
        return queue.run_queued(inputs, steps, progress)
    first = counter.iterations

    def count(handed_over: int) -> None:
        progress(handed_over)
        counter.iterations = first + handed_over

    run = queue.run_queued(inputs, steps, count)
    counter.iterations = first + len(run.outputs[0])
    return run


class Backend(Protocol):
    def tensor(self, values: Values) -> Tensor:
        """Copy an array to the device."""

    def compile(
        self, program: Program, state: Sequence[Tensor] = (), threads: int | None = None
    ) -> Executable:
        """Compile, or find in the cache. Results do not depend on `threads`, an upper limit."""
