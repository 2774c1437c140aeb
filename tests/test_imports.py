"""Imports run one way, and heavy libraries load only when they are used."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each row may import from itself and from the rows before it.
ROWS = [
    "errors proto",
    "graph",
    "ops",
    "core",
    "compiler",
    "runtime",
    "workspace nomnigraph",
    "schema",
    "model",
    "optimizers regularizers modifiers instantiator",
    "layers",
    "data",
    "serving zoo",
    "interop",
    "training",
    "cli __main__",
]
RANK = {name: rank for rank, row in enumerate(ROWS) for name in row.split()}
SOURCES = [
    path.relative_to(ROOT)
    for folder in ("layermodel", "layers", "optimizers", "regularizers")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path != ROOT / "layermodel/__init__.py"
]


def imported_parts(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == "layermodel" and len(parts) > 1 and parts[1] != "__version__":
                    yield parts[1]


def test_imports_run_one_way():
    upward = []
    for path in SOURCES:
        own = path.with_suffix("").parts[path.parts[0] == "layermodel"]
        upward += [
            f"{path} imports {part}" for part in imported_parts(path) if RANK.get(part, len(ROWS)) > RANK[own]
        ]
    assert upward == []


@pytest.mark.parametrize("names", ["LayerModelHelper, instantiator, optimizers, workspace", "Predictor"])
def test_heavy_libraries_stay_unloaded(names):
    heavy = {"duckdb", "llvmlite", "matplotlib", "numba", "onnx", "pandas", "pyarrow", "sklearn", "torch"}
    script = f"import sys; from layermodel import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert heavy.isdisjoint(loaded.split())
