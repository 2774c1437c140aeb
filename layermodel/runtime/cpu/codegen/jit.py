"""Compiles kernels one by one, and caches their object code on disk."""

import contextlib
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from layermodel.ops.primitives import random
from layermodel.runtime.cpu.codegen.target import target

_DIGEST_BYTES = 16
_addresses: dict["Kernel", int] = {}
_lock = threading.Lock()  # LLVM's global context is not thread-safe

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Kernel(Protocol):
    """Hashable, and fully described by its repr."""

    def emit(self, module: Any, name: str) -> None: ...


def addresses(kernels: Iterable[Kernel]) -> list[int]:
    """Each kernel's entry point: from memory, from the cache folder, or compiled now."""
    kernels = list(kernels)
    with _lock:
        missing = {
            k: "kernel_" + _digest(_fingerprint() + repr(k).encode()).hex()
            for k in set(kernels) - set(_addresses)
        }
        for kernel, name in missing.items():
            _engine().add_object_file(llvm.ObjectFileRef.from_data(_cached(name) or _compile(kernel, name)))
        _engine().finalize_object()
        _addresses.update({kernel: _engine().get_function_address(name) for kernel, name in missing.items()})
        return [_addresses[kernel] for kernel in kernels]


def cache_folder() -> Path:
    if chosen := os.environ.get("LAYERMODEL_CACHE"):
        return Path(chosen)
    variable, default = {
        "win32": ("LOCALAPPDATA", "~"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.path.expanduser(os.environ.get(variable) or default), "layermodel")


def _cached(name: str) -> bytes | None:
    try:
        data = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    return (
        data[_DIGEST_BYTES:]
        if data[:_DIGEST_BYTES] == _digest(name.encode() + data[_DIGEST_BYTES:])
        else None
    )


def _compile(kernel: Kernel, name: str) -> bytes:
    source = ir.Module()
    source.triple = target().triple
    kernel.emit(source, name)
    module = llvm.parse_assembly(str(source))
    module.verify()
    # The code is already vectorised, so a few clean-up passes do as well as a full pipeline, much sooner.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))
    code: bytes = _machine().emit_object(module)
    with contextlib.suppress(OSError):  # an unwritable cache only costs time
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=cache_folder(), delete=False) as file:
            file.write(_digest(name.encode() + code) + code)
        os.replace(file.name, cache_folder() / name)
    return code


def _new_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target().triple).create_target_machine(
        cpu=target().cpu, features=target().features, opt=2, jit=True
    )


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    machine = _new_machine()  # the engine takes ownership of it
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def _fingerprint() -> bytes:
    """Covers all that object code depends on beside the kernel's own description."""
    sources = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(random.__file__)]
    return _digest(repr((llvmlite.__version__, target())).encode() + b"".join(map(Path.read_bytes, sources)))


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()
