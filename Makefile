# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python
NODE_PEER := tests/peers/node/node_modules

# Without a bytecode cache, every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/cmr-agent demo

# Most tests wait on sockets, so there are more workers than a small machine has cores.
test: .venv/installed-dev $(if $(shell command -v npm),$(NODE_PEER))
	$(BIN)/pytest -n 4 --dist worksteal -rs $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry cmr_agent

bench: .venv/installed-bench $(NODE_PEER)
	$(BIN)/python -m benchmarks

# PyPI's torch brings gigabytes of CUDA, so take the CPU build where PyTorch's index can be reached.
.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(INSTALL) torch --torch-backend cpu 2>/dev/null || echo "Taking torch from PyPI."
	touch $@

.venv/installed: pyproject.toml .venv/torch
	$(INSTALL) -e .
	touch $@

.venv/installed-%: pyproject.toml .venv/torch
	$(INSTALL) -e '.[dask,evaluate,dev,$*]'
	touch $@

$(NODE_PEER): tests/peers/node/package.json
	npm install --silent --no-package-lock --prefix tests/peers/node
	touch $@
