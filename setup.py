"""Maps the three top-level folders into the package. Metadata is in pyproject.toml."""

from setuptools import find_packages, setup

dirs = {"layermodel": "layermodel"}
dirs |= {f"layermodel.{d}": d for d in ("layers", "optimizers", "regularizers")}
nested = [f"{n}.{p}" for n, d in dirs.items() for p in find_packages(d)]
setup(package_dir=dirs, packages=[*dirs, *nested])
