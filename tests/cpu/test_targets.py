"""Processors and systems that cannot be run here must still get self-contained code."""

import re

import numpy as np
import pytest

from briskfit import ops
from briskfit.backends.cpu import compiler, native, pool
from briskfit.backends.cpu.target import Target
from cpu.steps import X86, Step, dense, squared_error

SYSTEMS = ["unknown-linux-gnu", "apple-darwin", "pc-windows-msvc"]
TARGETS = [Target(f"x86_64-{SYSTEMS[i]}", *X86[name]) for i, name in enumerate(X86)]
TARGETS += [
    Target("x86_64-pc-windows-msvc", *X86["sse2"]),
    Target(f"x86_64-{SYSTEMS[0]}", *X86["avx2"]),
]
TARGETS += [Target(f"aarch64-{system}", "generic", "+neon") for system in SYSTEMS]


def everything(x, y, weight):
    x = ops.max_pool(ops.conv(x, weight(3, 3, 5), padding="same"), 2)
    picked = weight(11, 5)[(np.abs(y) * 3).astype(np.int64) // 2]
    x = np.sin(x) + np.floor(x) + np.abs(x) ** y[:, None, None] + ops.erf(x) + np.arctan(x)
    return squared_error(np.log1p(np.exp(x)).sum(1) * picked, y, weight)


def recurrent_input(x, y, weight):
    """A product with three axes to tile: time, rows and units."""
    return squared_error(np.tanh(np.swapaxes(x, 0, 1) @ weight(12, 192)).sum(0), y, weight)


def undefined_symbols(assembly):
    defined = set(re.findall(r"^([\w.$]+):", assembly, re.MULTILINE))
    called = re.findall(r"^\s+(?:callq?|jmp|bl?)\s+([\w.$]+)", assembly, re.MULTILINE)
    addressed = re.findall(r"([A-Za-z_.][\w.$]*)(?:@\w+)?\(%rip\)", assembly)
    addressed += re.findall(r"adrp\s+\w+, (?::got:)?([\w.$]+)", assembly)
    return {*called, *addressed, *re.findall("_fltused", assembly)} - defined


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.triple}-{target.cpu}")
def test_code_compiles_with_no_undefined_symbol(target):
    dtype = (np.float32, np.float64)[TARGETS.index(target) % 2]
    program = Step(everything, (9, 3), 32, dtype).program
    for source in (compiler.to_source(program, target, {}), pool.runtime_source(target)):
        assert not undefined_symbols(native.to_assembly(source, target))
        assert native.to_object(source, target)


@pytest.mark.parametrize("name", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("loss", "shape", "hint"),
    [*[(dense(250, 130), (784,), hint) for hint in (20, 32, 64)], (recurrent_input, (32, 12), 32)],
)
def test_the_loop_of_a_product_computes_no_address_and_spills_no_register(name, loss, shape, hint):
    target = Target(f"x86_64-{SYSTEMS[0]}", *X86[name])
    program = Step(loss, shape, hint, np.float32).program
    assembly = native.to_assembly(compiler.to_source(program, target, {}), target)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\tjne\t\1$", assembly, re.MULTILINE)
    products = [body for _, body in loops if body.count("vfmadd") >= 8]
    assert len(products) >= 2
    assert not [body for body in products if re.search(r"imul|cmov|div|mm\d+, -?\d*\(%rsp", body)]


@pytest.mark.parametrize("target", [TARGETS[0], TARGETS[-1]], ids=["x86", "arm"])
def test_the_search_for_undefined_symbols_finds_a_library_call(target):
    source = "define float @f(float %x) {\n%y = call float @llvm.sin.f32(float %x)\nret float %y\n}"
    assert undefined_symbols(native.to_assembly(source, target)) == {"sinf"}
