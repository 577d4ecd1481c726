"""The machine's float32 peak: independent fused multiply-adds on every core, and nothing else."""

from __future__ import annotations

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
from llvmlite import ir

from benchmarks.contenders import CORES

_TURNS = 20_000_000


def _loop(lanes: int, chains: int) -> str:
    """`spin(turns, factor)` advances each chain by one multiply-add a turn."""
    real, count = ir.FloatType(), ir.IntType(64)
    vector, module = ir.VectorType(real, lanes), ir.Module()
    fused = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    spin = ir.Function(module, ir.FunctionType(ir.VoidType(), [count, vector.as_pointer()]), "spin")
    turns, memory = spin.args
    entry, body, end = (spin.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    places = [builder.gep(memory, [count(i)]) for i in range(chains + 1)]
    factor, *firsts = (builder.load(place, align=4) for place in places)
    builder.branch(body)

    builder.position_at_end(body)
    turn, *totals = (builder.phi(kind) for kind in [count] + [vector] * chains)
    following = [builder.add(turn, count(1))]
    following += [builder.call(fused, [factor, factor, total]) for total in totals]
    for phi, first, later in zip([turn, *totals], [count(0), *firsts], following, strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, body)
    builder.cbranch(builder.icmp_signed("<", following[0], turns), body, end)

    builder.position_at_end(end)
    for total, place in zip(following[1:], places[1:], strict=True):
        builder.store(total, place, align=4)
    builder.ret_void()
    return str(module)


def measure() -> float:
    """Floating-point operations a second: the best of a few tries, since noise only lowers it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    # Enough chains to hide the latency, and few enough to stay in registers.
    chains = 12 if features.get("sse2") and lanes < 16 else 24
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes, chains)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(
        engine.get_function_address("spin")
    )
    buffers = [(ctypes.c_float * (lanes * (chains + 1)))(*[0.5] * lanes) for _ in range(CORES)]
    places = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def work(core: int) -> None:
        if places:  # Left to itself, the system may keep two short-lived threads on one core.
            os.sched_setaffinity(0, [places[core]])
        spin(_TURNS, buffers[core])

    times = []
    with ThreadPoolExecutor(CORES) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(work, range(CORES)))
            times.append(time.perf_counter() - start)
    return 2 * lanes * chains * _TURNS * CORES / min(times)
