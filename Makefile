PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-gpu lint types

demo: .venv/.base
	$(BIN)/layermodel demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2

test-slow: .venv/.dev
	$(BIN)/pytest -q -n 2 -m slow

# Uses the machine's own Python, whose PyTorch has CUDA.
test-gpu:
	$(PYTHON) -m pytest -q -m "gpu and not slow" tests/cuda

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy ignores package_dir, so it checks a staged copy of the package.
types: .venv/.dev
	rm -rf build/typed
	$(BIN)/python setup.py -q build_py -d build/typed
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache --strict layermodel

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/.base
