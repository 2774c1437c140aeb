"""The processor that kernels are compiled for."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lanes(self) -> int:
        """float32 numbers per vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def has_fast_masks(self) -> bool:
        """Without AVX-512, a masked store takes up to twenty times as long as a plain one."""
        return self.has("avx512f")

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


_NARROWER = {"avx2": ("haswell", "+avx,+avx2,+fma,+f16c"), "generic": ("generic", "")}


@cache
def target() -> Target:
    """This machine's, unless LAYERMODEL_CPU asks for `avx2` or `generic`."""
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), *_NARROWER.get(os.environ.get("LAYERMODEL_CPU", ""), host))
