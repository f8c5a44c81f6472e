# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.16.0
NODE_PEER := tests/peers/node/node_modules

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/cmr-agent demo

# Most tests wait on sockets, so there are more workers than a small machine has cores.
# They start hundreds of processes, which would each compile the package under PYTHONDONTWRITEBYTECODE.
test: .venv/installed-dev $(if $(shell command -v npm),$(NODE_PEER))
	$(BIN)/python -m compileall -q cmr_agent
	$(BIN)/pytest -n 4 --dist worksteal -rs $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry cmr_agent

bench: .venv/installed-bench $(NODE_PEER)
	$(BIN)/python -m benchmarks

# PyPI's torch brings gigabytes of CUDA. Take the CPU build where PyTorch's index can be reached.
.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --retries 0 $(TORCH)+cpu --index-url https://download.pytorch.org/whl/cpu 2>/dev/null || $(BIN)/pip install -q $(TORCH)
	touch $@

.venv/installed: pyproject.toml .venv/torch
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml .venv/torch
	$(BIN)/pip install -q -e '.[dask,evaluate,dev,$*]'
	touch $@

$(NODE_PEER): tests/peers/node/package.json
	npm install --silent --no-package-lock --prefix tests/peers/node
	touch $@
