"""Runs steps whose arrays fit the device: picks a plan, uploads, submits and reads back."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from briskfit.backends.protocol import Run, Values
from briskfit.backends.residence import copies_of
from briskfit.backends.webgpu.compiled import Compiled, Script, Sizes
from briskfit.backends.webgpu.device import Device
from briskfit.backends.webgpu.memory import Bank, from_words, stored_type
from briskfit.backends.webgpu.planner import make_plan
from briskfit.backends.webgpu.tensors import Tensor
from briskfit.backends.webgpu.widths import Form, check_widths, narrow
from briskfit.errors import LimitError
from briskfit.graph import integers, primitives
from briskfit.graph.nodes import Node
from briskfit.graph.program import Program
from briskfit.lowering import lower
from briskfit.lowering.fusion import prune
from briskfit.lowering.kernels import Loop, Role, Step, kernels_in
from briskfit.lowering.sparse_updates import scatter_in_place

#: Stands in for a symbol that has no hint.
_UNHINTED = 64
#: The plan for the hints serves sizes up to this many times as large.
_REACH = 8
#: A submit holds about this many seconds of work, so that Ctrl-C is prompt, and so many dispatches.
_SUBMIT_TIME, _SUBMIT_DISPATCHES = 0.05, 1024
#: Buffers of more words than this are let go after their run, so that an idle model holds little.
_KEPT_WORDS = 1 << 23
#: In the guard's word: no step has failed.
_NEVER = np.array([2**31 - 1], np.int32)


def blank_output(node: Node, symbols: Mapping[str, int], *leading: int) -> Values:
    shape = [max(0, size) for size in integers.static(node.shape, symbols)]
    return np.empty((*leading, *shape), node.dtype)


class Runner:
    def __init__(self, program: Program, state: Sequence[Tensor], device: Device) -> None:
        program, self.feeds = narrow(program, device.limits.features)
        check_widths(program, device.limits.features, device.name)
        self.program, self.state, self.device = program, list(state), device
        self.steps = prune(scatter_in_place(lower(program)))
        self._sizing = sorted(_sizing_symbols(self.steps, program))
        self._tables = [(primitives.value_of(node), Form(node.dtype)) for node in program.tables]
        self._updated = [
            state[i] for i, node in enumerate(program.state) if node in program.updates
        ]
        self._compiled: dict[Sizes, Compiled] = {}
        self._steps_per_submit = 4

    def _plan_at(self, sizes: Sizes) -> Compiled:
        if sizes not in self._compiled:
            plan = make_plan(self.program, self.steps, dict(sizes), self.device.limits)
            self._compiled[sizes] = Compiled(self.program, plan, self.device)
        return self._compiled[sizes]

    def _choose(self, forms: Sequence[Sizes]) -> Compiled:
        """The plan for the hints if it can serve, or else one for the sizes at hand."""
        limits = self.device.limits
        largest = {name: max(dict(form)[name] for form in forms) for name in self._sizing}
        hinted = {name: self.program.hints.get(name, _UNHINTED) for name in self._sizing}

        def fits(compiled: Compiled, form: Sizes) -> bool:
            words = max([0, *map(sum, compiled.slots(form).values())])
            return words <= limits.words and compiled.trips(form) <= (limits.trips or math.inf)

        if all(largest[name] <= _REACH * hinted[name] for name in hinted):
            compiled = self._plan_at(tuple(hinted.items()))
            if all(fits(compiled, form) for form in forms):
                return compiled
        # Powers of two keep the number of plans small.
        rounded = tuple(
            (name, 1 << max(0, size - 1).bit_length()) for name, size in largest.items()
        )
        compiled = self._plan_at(rounded)
        if limits.trips and max(map(compiled.trips, forms)) > limits.trips:
            raise LimitError(
                f"A loop is too long for {self.device.name}, which would cut it short in silence. "
                'Use smaller arrays, or device="cpu".'
            )
        return compiled

    def run(
        self,
        inputs: Sequence[Values],
        symbols: Mapping[str, int],
        table: Values,
        progress: Callable[[int], None],
    ) -> Run:
        """Run a step for each row of `table`, which has a column for each stepped symbol."""
        program = self.program
        outputs = [blank_output(node, symbols, len(table)) for node in program.outputs]
        if not len(table):
            return Run(outputs, False)
        columns = dict(zip(program.stepped, table.T, strict=True))
        values = np.empty((len(table), len(self._sizing)), np.int64)
        for i, name in enumerate(self._sizing):
            values[:, i] = columns[name] if name in columns else symbols[name]
        forms = [tuple(zip(self._sizing, row, strict=True)) for row in values.tolist()]
        distinct = list(dict.fromkeys(forms))
        with self.device.using():
            compiled = self._choose(distinct)
            measured = [compiled.slots(form) for form in distinct]
            slots = {x: np.max([each[x] for each in measured], 0).tolist() for x in measured[0]}
            results = [bank for bank in slots if bank.role is Role.OUTPUT]
            # Outputs stay on the device until the run ends, or until they fill a buffer.
            widest = max([1, *[sum(slots[bank]) for bank in results]])
            window = min(len(table), max(1, (self.device.limits.words - 1) // widest))
            borrowed: list[Bank] = []
            arrays = [(inputs[position], form) for position, form in self.feeds] + self._tables
            try:
                self._fill_banks(compiled, arrays, slots, window, borrowed)
                for first in range(0, len(table), window):
                    part, count = slice(first, first + window), min(window, len(table) - first)
                    known = {**symbols, **{name: x[part] for name, x in columns.items()}}
                    frames = compiled.frames(known, slots, count)
                    scripts = list(map(compiled.script, forms[part]))
                    self._submit(compiled, frames, scripts, first, progress)
                    failed = self._read(compiled, slots, count, [x[part] for x in outputs])
                    if failed < count:
                        return Run([output[: first + failed + 1] for output in outputs], True)
            finally:
                for bank in borrowed:
                    compiled.release(bank)
        return Run(outputs, False)

    def _fill_banks(
        self,
        compiled: Compiled,
        inputs: Sequence[tuple[Values, Form]],
        slots: Mapping[Bank, Sequence[int]],
        window: int,
        borrowed: list[Bank],
    ) -> None:
        """Give every bank a buffer, and add to `borrowed` those to let go after the run."""
        device = self.device
        for bank in compiled.plan.banks:
            if bank.owner is None:
                words = sum(slots[bank]) * (window if bank.role is Role.OUTPUT else 1)
                buffer = compiled.reserve(bank, words)
                if words > _KEPT_WORDS:
                    borrowed.append(bank)
                if bank.role is Role.INPUT:
                    packed, start = np.zeros(words, np.uint32), 0
                    for position, size in zip(bank.positions, slots[bank], strict=True):
                        array, form = inputs[position]
                        content = form.words(array)
                        packed[start : start + len(content)] = content
                        start += size
                    device.upload(buffer, packed)
            elif bank.role is Role.STATE:
                compiled.attach(bank, self.state[bank.owner].buffer)
            else:
                array, form = inputs[bank.owner]
                words, copies = form.size_in_words(array), copies_of(array)
                if copies is not None or words > _KEPT_WORDS:
                    borrowed.append(bank)
                if copies is None:
                    device.upload(compiled.reserve(bank, words), array, form)
                    continue
                if (device, form) not in copies:
                    buffer = device.allocate(words)
                    device.upload(buffer, array, form)
                    copies[device, form] = buffer
                compiled.attach(bank, copies[device, form])

    def _submit(
        self,
        compiled: Compiled,
        frames: Values,
        scripts: Sequence[Script],
        before: int,
        progress: Callable[[int], None],
    ) -> None:
        """Queue whole steps. The device works on one submit while the host records the next."""
        if self.program.guarded:
            self.device.upload(compiled.reserve("guard", 1), _NEVER)
        most = max(1, _SUBMIT_DISPATCHES // max(1, len(scripts[0].launches)))
        done, pending, began = 0, None, time.perf_counter()
        while done < len(scripts):
            part = slice(done, done + min(most, self._steps_per_submit))
            encoder = compiled.record(frames[part], scripts[part])
            count = len(scripts[part])
            done += count
            for tensor in self._updated:
                tensor.changed = True
            progress(before + done)
            earlier, pending = pending, self.device.submit(encoder)
            if earlier is not None and done < len(scripts):
                earlier.sync_wait()
                elapsed, began = time.perf_counter() - began, time.perf_counter()
                pace = int(count * _SUBMIT_TIME / max(elapsed, 1e-6))
                self._steps_per_submit = max(1, min(pace, 4 * count))

    def _read(
        self,
        compiled: Compiled,
        slots: Mapping[Bank, Sequence[int]],
        count: int,
        outputs: Sequence[Values],
    ) -> int:
        """Fill in the outputs of `count` steps, and return the number of the first that failed."""
        banks = [bank for bank in slots if bank.role is Role.OUTPUT]
        wanted = [(bank, count * sum(slots[bank])) for bank in banks]
        parts = [*wanted, *[("guard", 1)] * self.program.guarded]
        found = self.device.download([(compiled.reserve(name, n), n) for name, n in parts])
        for bank, words in zip(banks, found, strict=False):
            records = words.reshape(count, sum(slots[bank]))
            starts = itertools.accumulate([0, *slots[bank]])
            for position, start in zip(bank.positions, starts, strict=False):
                output = outputs[position]
                size = output[0].size * stored_type(output.dtype).itemsize // 4
                output[...] = from_words(
                    records[:, start : start + size], output.shape, output.dtype
                )
        return int(found[-1][0]) if self.program.guarded else count


def _sizing_symbols(steps: Sequence[Step], program: Program) -> set[str]:
    """The symbols in the extents of loops, temporaries and outputs. Others only shift indices."""
    extents = [size for node in program.outputs for size in node.shape]
    for kernel in kernels_in(steps):
        extents += [variable.extent for variable in kernel.all_variables]
        extents += [size for buffer in kernel.writes for size in buffer.shape]
    loops = [step for step in steps if isinstance(step, Loop)]
    found = {atom.name for atom in integers.leaves(*extents, *[x.counter.extent for x in loops])}
    return found.union(*[_sizing_symbols(loop.steps, program) for loop in loops])
