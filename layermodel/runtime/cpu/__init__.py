"""The compiled CPU executor."""

from layermodel.runtime.cpu.executable import CompiledExecutable as build

__all__ = ["build"]
