"""The `layermodel` command: arguments in, tables and progress out."""

from layermodel.cli.app import main

__all__ = ["main"]
