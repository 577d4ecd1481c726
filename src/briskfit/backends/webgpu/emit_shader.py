"""Prints a dispatch as a shader, in which each job has its own range of workgroups."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from briskfit.backends.webgpu.bodies import Bodies
from briskfit.backends.webgpu.emit_kernel import CHUNK, emit_scattered, emit_strided
from briskfit.backends.webgpu.emit_product import emit_product
from briskfit.backends.webgpu.jobs import Dispatch, Job, Segment
from briskfit.backends.webgpu.memory import Bank, key_of
from briskfit.backends.webgpu.planner import Plan
from briskfit.backends.webgpu.schedules import Scattered, Schedule, Strided, count
from briskfit.backends.webgpu.wgsl import WORKGROUP, Code
from briskfit.graph import integers
from briskfit.graph.integers import Integer
from briskfit.lowering.kernels import Buffer, Kernel, Loop, Role, Step, conflicts
from briskfit.lowering.phases import Sharing

#: The word of a frame that holds the number of the step within the run.
STEP = 0


class Frame(dict[Hashable, int]):
    """The place of each word that the host gives a dispatch: a symbol, a counter or an offset."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, self.size)

    @property
    def size(self) -> int:
        return len(self) + 1


class Shader(NamedTuple):
    """Binding 0 is the frame. The banks follow, and last the guard's word, if it is `guarded`."""

    source: str
    banks: list[Bank]
    written: list[bool]
    guarded: bool


def emit_shader(plan: Plan, dispatch: Dispatch, frame: Frame, guarded: bool) -> Shader:
    written = [buffer for job in dispatch.jobs for step in job.steps for buffer in step.writes]
    guarded = guarded and any(buffer.guarded or buffer.role is Role.STATE for buffer in written)
    emitter = _Emitter(plan, frame, guarded)
    code = emitter.code
    code.line("let local = i32(invocation);")
    code.line("let group = i32(position.y * grid.x + position.x);")
    # The grid is flat, which no compiler can know. A uniform would not do: drivers may inline one.
    code.line("let zero = position.z;")
    if guarded:
        # Steps are queued ahead, so those after a failed one run too, but may change nothing.
        code.line(f"let running = atomicLoad(&failed) >= {emitter.word(STEP)};")
        code.line("var finite = true;")
    start: Integer = 0
    for job in dispatch.jobs:
        number = code.let(f"group - {code.index(start)}")
        with code.when(f"u32({number}) < u32({code.index(job.workgroups)})"):
            emitter.job(job, code.bind(number, job.workgroups))
        start = start + job.workgroups
    if guarded:
        with code.when("!finite"):
            code.line(f"atomicMin(&failed, {emitter.word(STEP)});")

    changed = {plan.homes[key_of(buffer)] for buffer in written}
    banks = list(emitter.banks)
    globals_ = [f"var<uniform> frame: array<vec4<i32>, {max(2, emitter.last_word // 4 + 1)}>;"]
    globals_ += [
        f"var<storage, {'read_write' if bank in changed else 'read'}> {name}: array<u32>;"
        for bank, name in emitter.banks.items()
    ]
    globals_ += ["var<storage, read_write> failed: atomic<i32>;"] * guarded
    lines = [f"@group(0) @binding({i}) {text}" for i, text in enumerate(globals_)]
    if emitter.bodies.scratch_size:
        lines.append(f"var<workgroup> scratch: array<u32, {emitter.bodies.scratch_size}>;")
    lines += [
        f"@compute @workgroup_size({WORKGROUP})",
        "fn main(",
        "    @builtin(local_invocation_index) invocation: u32,",
        "    @builtin(workgroup_id) position: vec3<u32>,",
        "    @builtin(num_workgroups) grid: vec3<u32>,",
        ") {",
        *code.lines,
        "}",
    ]
    return Shader("\n".join(lines), banks, [bank in changed for bank in banks], guarded)


class _Emitter:
    def __init__(self, plan: Plan, frame: Frame, guarded: bool) -> None:
        self.plan, self.frame = plan, frame
        self.code = Code(lambda key: self.word(frame[key]))
        self.bodies = Bodies(self.code, self._locate, guarded)
        self.banks: dict[Bank, str] = {}
        self.last_word = 0

    def word(self, number: int) -> str:
        self.last_word = max(self.last_word, number)
        # Given a constant index, lavapipe may compile the shader anew for each value found there.
        return f"frame[zero + {number // 4}u].{'xyzw'[number % 4]}"

    def _locate(self, buffer: Buffer) -> tuple[str, Integer]:
        bank = self.plan.homes[key_of(buffer)]
        name = self.banks.setdefault(bank, f"{bank.role.name.lower()}{len(self.banks)}")
        if bank.owner is not None:
            return name, 0
        return name, self.code.bind(self.word(self.frame[key_of(buffer)]), 2**31)

    def job(self, job: Job, workgroup: Integer) -> None:
        if job.sharing is Sharing.RANGES:
            assert isinstance(job.steps[0], Kernel)
            return self._tile(job.schedules[job.steps[0]], workgroup, job.segment)
        (chunk,) = integers.leaves(CHUNK)
        self.code.counters[chunk] = self.code.index(workgroup)
        return self._chain(job, job.steps, job.segment)

    def _chain(self, job: Job, steps: Sequence[Step], segment: Segment | None = None) -> None:
        """Run the steps in one workgroup, with a barrier wherever one needs an earlier one."""
        code = self.code
        unfinished: list[Step] = []
        for step in steps:
            if any(conflicts(earlier, step) for earlier in unfinished):
                code.memory_barrier()
                unfinished = []
            unfinished.append(step)
            if isinstance(step, Loop):
                first, end = _span(step.counter.extent, segment)
                with code.loop(end, first) as counter:
                    code.counters[step.counter] = code.index(counter)
                    self._chain(job, step.steps)
                    code.memory_barrier()
                del code.counters[step.counter]
            else:
                with code.loop(job.schedules[step].tiles) as tile:
                    self._tile(job.schedules[step], tile)

    def _tile(self, schedule: Schedule, tile: Integer, segment: Segment | None = None) -> None:
        if isinstance(schedule, Strided):
            emit_strided(self.bodies, schedule, tile)
        elif isinstance(schedule, Scattered):
            emit_scattered(self.bodies, schedule, tile, _span(count(schedule.picks), segment))
        else:
            emit_product(self.bodies, schedule, tile)


def _span(extent: Integer, segment: Segment | None) -> tuple[Integer, Integer]:
    return segment.span(extent) if segment else (0, extent)
