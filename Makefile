# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := pyproject.toml setup.py $(shell find csrc -type f ! -name "*.pyc")

# Packages are installed uncompiled, which is quick; what gets used is compiled once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench bench-quick sanitize portability install-check cuda-report gpu-check

demo: .venv-demo/installed
	.venv-demo/bin/pylann demo

# With a test process on each core, torch's own threads would only spin.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal --timeout 300 $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(shell find csrc -name '*.[ch]pp' -o -name '*.cu*')
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed .venv/docs
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

# Where these two variables are set, they hold NumPy, and so the peers, to slower kernels.
bench: .venv/installed .venv/peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest bench --benchmark-quiet $(PYTEST_FLAGS)

bench-quick: .venv/installed .venv/peers
	$(BIN)/pytest bench --benchmark-quiet --quick -q

sanitize: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/sanitize

portability: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" tools/portability

cuda-report:
	$(PYTHON) csrc/cuda/toolkit.py

# This one runs on the Python that is there, because a GPU machine may have no network.
gpu-check:
	PYTHON=$(PYTHON) tools/gpu-check

install-check:
	PYTHON=$(PYTHON) tools/install-check

.venv-demo/installed: $(NATIVE)
	$(PYTHON) -m venv .venv-demo
	PYLANN_CUDA=0 .venv-demo/bin/pip install --quiet --editable .
	touch $@

.venv/tools: requirements/test.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement $<
	touch $@

.venv/peers: requirements/bench.txt .venv/tools
	$(BIN)/pip install --quiet --no-compile --requirement $<
	touch $@

.venv/docs: requirements/docs.txt .venv/tools
	$(BIN)/pip install --quiet --no-compile --requirement $<
	touch $@

.venv/installed: .venv/tools $(NATIVE)
	$(BIN)/pip install --quiet --no-compile --editable ".[torch,onnx,keras,pyomo,plot,dask]"
	touch $@
