PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint docs test-lowest benchmark

demo: .venv/.product
	$(BIN)/widelimit demo

# Each variant of the engine is compiled once, the slowest first, and the test processes read it from Numba's cache.
COMPILED := compile-float64-ntk compile-float64-nngp compile-float32-ntk compile-float32-nngp

# For every edit: all that checks the source, and the tests that are not marked as slow.
quick: .venv/.dev
	$(MAKE) --jobs 2 $(COMPILED) lint
	$(BIN)/pytest -n 2 --dist worksteal --quiet -m "not slow"

test: .venv/.dev
	$(MAKE) --jobs 2 $(COMPILED) lint docs
	$(BIN)/pytest -n 2 --dist worksteal

compile-%: .venv/.dev
	$(BIN)/python tests/compile_engine.py $(subst -, ,$*)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

# Every dependency at its declared lowest version. That PyTorch is a download of several GB.
# The estimator checks of scikit-learn 1.6 do not import without SCIPY_ARRAY_API.
test-lowest: .venv/.dev
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .lowest
	$(BIN)/uv pip install --quiet --python .lowest --resolution lowest-direct -e ".[torch,gpytorch,dask,data,jax]"
	$(BIN)/uv pip install --quiet --python .lowest array-api-strict hatchling hypothesis optax pip pytest pytest-xdist
	SCIPY_ARRAY_API=1 .lowest/bin/pytest -n 2

# CIFAR10 is a file or folder with at least 2,560 of its images.
benchmark: .venv/.dev
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/correlated.py
	$(BIN)/python benchmarks/cliffs.py $(CIFAR10)
	$(BIN)/python benchmarks/drop_in.py $(CIFAR10)
	$(BIN)/python benchmarks/jax_scripts.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Most modules of the dependencies are never imported. Python compiles and keeps the others at first use.
unexport PYTHONDONTWRITEBYTECODE
.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e ".[dev]"
	touch $@
