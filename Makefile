PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# Most of torch is never imported, so bytecode is written on first use instead of at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench compile-check demo docs gpu-check install-check lint pytest test test-all test-cluster

demo: .venv/.demo
	$(BIN)/gramstep demo

# The manual, from build/site/index.html. The tests make the same strict build.
docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: lint pytest

# Also the slow variants that `make test` leaves out.
test-all: export GRAMSTEP_TESTS = all
test-all: test

pytest: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

# Under real launchers. As root on Debian 12: it installs Slurm and Open MPI, and starts a private cluster.
test-cluster: .venv/.dev
	tests/cluster/with-slurm $(BIN)/pytest -q tests/cluster

# Every form of every GPU kernel, with no GPU: under the installed Triton, and under the oldest that is supported.
compile-check: export GRAMSTEP_COMPILE = all
compile-check: .venv/.dev .venv/oldest-triton
	$(BIN)/pytest -q --timeout 0 tests/backends/cuda/test_compilation.py
	PYTHONPATH=$(CURDIR)/.venv/oldest-triton$(addprefix :,$(PYTHONPATH)) \
		$(BIN)/pytest -q --timeout 0 tests/backends/cuda/test_compilation.py

# Real installs into new environments. The extras cuda and dask download gigabytes; SELECT= includes them.
SELECT ?= not cuda and not dask
install-check: .venv/.dev
	@$(addprefix UV_DEFAULT_INDEX=,$(call pip_setting,INDEX_URL,index-url)) \
		$(BIN)/pytest -q tests/check_installs.py -k "$(SELECT)"

# With whatever Python is at hand, so that nothing is installed.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py

# Every figure in the docs. Real data sets are used where GRAMSTEP_DATA has them; see benchmarks/workloads.py.
bench: .venv/.bench
	$(BIN)/python benchmarks/race.py
	$(BIN)/python benchmarks/paths.py
	$(BIN)/python benchmarks/summaries.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/memory.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/scikit_names.py
	$(BIN)/python benchmarks/one_process.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/table_to_model.py
	$(BIN)/python benchmarks/ca_sgd.py
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/network.py
	$(BIN)/python benchmarks/dask_cluster.py
	$(BIN)/python benchmarks/simulation.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The version is checked first, since a .venv of an older Python would outlive the error.
.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("gramstep needs Python 3.11 or later; name one, as in: make demo PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q -e ".[mpich]"
	touch $@

.venv/.docs: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q -e ".[docs]"
	touch $@

# uv installs these in a quarter of pip's CPU time, but reads none of pip's settings, so the usual ones are passed on.
pip_setting = $(or $(PIP_$(1)),$(shell $(BIN)/pip config get global.$(2) 2>/dev/null))
.venv/.dev: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q uv
	@$(BIN)/uv pip install -q --python $(BIN)/python -e ".[mpich,dev]" \
		$(addprefix --find-links=,$(call pip_setting,FIND_LINKS,find-links)) \
		$(addprefix --default-index=,$(call pip_setting,INDEX_URL,index-url))
	touch $@

.venv/oldest-triton: | .venv/bin/pip
	$(BIN)/pip install -q --no-deps --target $@ "triton==3.6.*"

.venv/.bench: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install -q -e ".[dask,mpich,plot]" dask-ml glum ipython liblinear-multicore pandas \
		"pyfixest>=0.60" skglm snapml statsmodels vowpalwabbit
	$(BIN)/pip install -q --no-deps adelie  # it asks for NumPy 1, and runs with 2
	touch $@
