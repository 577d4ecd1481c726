"""From LLVM IR to machine code, and from machine code to functions that Python can call."""

from __future__ import annotations

import llvmlite.binding as llvm

from briskfit.backends.cpu.target import Target, host


def optimise(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The emitters vectorise, unroll and hoist by themselves, so LLVM has only to tidy up."""
    # A context of its own frees the module's types and constants with it.
    module = llvm.parse_assembly(source, llvm.create_context())
    module.verify()  # On invalid IR, this raises where the passes would crash.
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def to_object(source: str, target: Target) -> bytes:
    machine = target.machine()
    return machine.emit_object(optimise(source, machine))


def to_assembly(source: str, target: Target) -> str:
    machine = target.machine()
    return machine.emit_assembly(optimise(source, machine))


class Library:
    """An object file, loaded. Its code is unmapped when this is collected."""

    def __init__(self, content: bytes) -> None:
        empty = llvm.parse_assembly("")
        # llvmlite's memory manager keeps the sections close, as the small code model needs.
        self.engine = llvm.create_mcjit_compiler(empty, host().machine(), use_lmm=True)
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(content))
        self.engine.finalize_object()

    def address(self, name: str) -> int:
        return self.engine.get_function_address(name)
