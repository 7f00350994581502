"""Compiles LLVM IR to machine code, and links it into the process."""

import ctypes
import functools
import itertools
from typing import Any

import llvmlite.binding as llvm

from netbuilder.extend.runtime import create_lock

from . import numpy_abi

_llvm_lock = create_lock()
_library_counter = itertools.count()


@functools.cache
def _create_toolchain() -> tuple[Any, Any]:
    """Return the target machine and the JIT linker."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = llvm.get_host_cpu_features().flatten()
    machine = target.create_target_machine(
        llvm.get_host_cpu_name(), features, opt=2, reloc="pic", codemodel="small", jit=True
    )
    # The older linker may put code and its constants more than 2 GB apart, and then aborts the process.
    return machine, llvm.create_lljit_compiler(machine, use_jit_link=True)


class MachineCode:
    """The function `i64 run(ptr frame, i64 entry)` of the module `source`. Its memory is freed with this object."""

    def __init__(self, source: str, parallel_for_address: int | None = None) -> None:
        with _llvm_lock:
            machine, linker = _create_toolchain()
            with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
                module.triple = machine.triple
                module.data_layout = str(machine.target_data)
                module.verify()
                _optimize_module(module, machine)
                library = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module)).add_current_process()
                for symbol in [function.name for function in module.functions]:
                    address = parallel_for_address if symbol == "parallel_for" else _resolve_symbol(symbol)
                    if address:
                        library.import_symbol(symbol, address)
            self._library = library.export_symbol("run").link(linker, f"region{next(_library_counter)}")
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(self._library["run"])


def _resolve_symbol(symbol: str) -> int | None:
    """Return the address of `Py*` or of `numpy_<function>_<dtype>`. The linker finds other symbols in the process."""
    if symbol.startswith("Py"):
        return ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value
    if symbol.startswith("numpy_"):
        _, function, dtype_name = symbol.split("_")
        return numpy_abi.get_function_address(function, dtype_name)
    return None


def _optimize_module(module: Any, machine: Any) -> None:
    """Run a few cheap passes, which are enough because the IR is already tiled and vectorized."""
    with llvm.create_pipeline_tuning_options(speed_level=1) as options, llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pass_builder(machine, options) as builder:
            passes.run(module, builder)


@functools.lru_cache(maxsize=256)
def compile_module(source: str, parallel_for_address: int | None) -> MachineCode:
    return MachineCode(source, parallel_for_address)
