PYTHON ?= python3.15
VENV ?= .venv
BIN := $(VENV)/bin
# Every script in experiments/ is a study, and gets a target of its name.
STUDIES := $(filter-out __init__,$(basename $(notdir $(wildcard experiments/*.py))))
BENCHMARKS := speed others models kernels widths online least_squares scaling chaining cluster tables features play

.PHONY: all theory modern play test test-gpu bench-gpu survey lint docs wheel bench fit-costs help clean $(STUDIES) $(BENCHMARKS:%=bench-%)
.NOTPARALLEL:

all: separable nonseparable approximation ## the three studies; then open results/index.html

theory: capacity learning_curves xor depth ## four studies that reproduce learning theory

modern: committee double_descent dynamics grokking mode_connectivity superposition trainability ## seven recent results

$(STUDIES): $(VENV)/.dev
	$(BIN)/python -m experiments.$@ $(ARGS)

play: $(VENV)/.dev ## open the interactive playground in your browser
	$(BIN)/jaxnn play $(ARGS)

test: $(VENV)/.dev ## the tests, and every code block in the docs
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

test-gpu: $(VENV)/.gpu ## the CUDA backend and the vmap path, on an NVIDIA GPU
	JAX_PLATFORMS=cuda,cpu XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python -m pytest -q -n 8 \
		tests/compiler/backends/cuda tests/compiler/backends/test_accelerator.py $(ARGS)

bench-gpu: $(VENV)/.gpu ## both of those against plain JAX, on an NVIDIA GPU
	JAX_PLATFORMS=cuda,cpu $(BIN)/python -m experiments.benchmarks.gpu $(ARGS)

survey: $(VENV)/.dev ## sweep against jit(vmap), on every public function of JAX's libraries
	$(BIN)/python -m experiments.survey $(ARGS)

lint: $(VENV)/.dev ## ruff on all code; mypy and the import order on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# A full rebuild, since an incremental one does not recheck the links of unchanged pages.
docs: $(VENV)/.dev ## the manual and API reference; then open build/docs/index.html
	rm -rf build/docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning $(ARGS) docs build/docs

wheel: $(VENV)/.dev ## build a wheel into dist/
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

bench: bench-speed ## benchmark against other libraries (installs PyTorch, Numba and more)

$(BENCHMARKS:%=bench-%): $(VENV)/.bench
	$(BIN)/python -m experiments.benchmarks.$(@:bench-%=%) $(ARGS)

fit-costs: $(VENV)/.bench ## fit the constants of the compiler's cost model on this processor
	$(BIN)/python -m experiments.benchmarks.fit_cost_model $(ARGS)

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/  make \1	\2/p' Makefile | expand -t 18
	@echo 'Studies: $(STUDIES)'
	@echo 'Benchmarks: $(BENCHMARKS:%=bench-%)'
	@echo 'Options go in ARGS: make separable ARGS="--seeds 100000", or ARGS=--help'

clean: ## remove the environment, the wheels and the site; results/ stays
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev $(VENV)/.bench $(VENV)/.gpu: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
