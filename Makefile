PYTHON ?= python3
BIN := .venv/bin
# Python compiles a module when it is first imported, and most never are.
INSTALL := $(BIN)/python -m pip install -q --no-compile
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
ISA_TESTS ?= tests/kernels tests/matmul tests/gguf/test_quantized_tensors.py
WINDOWS_TESTS ?= tests/deployment/test_main_jobs.py tests/programs/test_complex.py
NEWEST_TESTS ?= $(addprefix tests/programs/test_,capture.py effects.py stand_ins.py random_python.py policy.py) tests/core/test_jit.py
ARM_TESTS ?= tests/deployment/test_main_jobs.py

# With it, every fresh interpreter would compile our sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo llama test test-long test-all test-cuda test-isa test-arm test-windows test-newest test-install lint

demo: .venv/base
	$(BIN)/stridewise bench

llama: .venv/llama build/smollm2-q8_0.gguf
	$(BIN)/python examples/llama.py build/smollm2-q8_0.gguf --prompt "Write a haiku about rain."

build/smollm2-q8_0.gguf: | .venv/llama
	$(BIN)/python tools/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct $@ --type q8_0

test: .venv/test
	$(PYTEST) -m "not long"

# Random programs, and sweeps over every option or instruction set.
test-long: .venv/test
	$(PYTEST) -m long

# Both, with PyTorch, JAX, Dask and the rest, whose tests otherwise skip.
test-all: .venv/all
	$(PYTEST)

# The tests of the cuda back end on a real GPU. Without this, they run on a simulator.
test-cuda: .venv/test .venv/ptxas
	STRIDEWISE_TEST_GPU=1 $(BIN)/python -m pytest -q tests/gpu
	$(BIN)/stridewise check --backend cuda

# The tests of generated code, again at each lower instruction-set level of this CPU, or at those in LEVELS.
LEVELS ?= $(shell $(BIN)/python -c 'from stridewise.codegen.target import available; \
	print(*(level.name for level in available()[:-1]))')
test-isa: .venv/test
	set -e; for isa in $(LEVELS); do STRIDEWISE_ISA=$$isa $(PYTEST) $(ISA_TESTS); done

# The whole package in an AArch64 Python under qemu-user: on a core with dot products, and then, for int8, on one without.
test-arm: .venv/arm/python
	QEMU_CPU=neoverse-n1 $< -m pytest -q $(ARM_TESTS)
	QEMU_CPU=cortex-a53 $< -m pytest -q $(ARM_TESTS) -k int8

# In a Python for Windows, under wine.
test-windows: .venv/windows/python
	$< -m pytest -q $(WINDOWS_TESTS)

# The front end reads bytecode and rewrites source, which change with each Python.
test-newest: .venv/newest/ready
	$(<D)/bin/python -m pytest -q $(NEWEST_TESTS)

test-install:
	tools/check_install.sh 3.11 lowest
	tools/check_install.sh 3.13 numba

lint: .venv/lint .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/all: pyproject.toml
	$(MAKE) --jobs 1 .venv/test .venv/lint .venv/interop .venv/ptxas .venv/torch
	touch $@

.venv/torch: .venv/base
	$(INSTALL) torch==2.13.0
	touch $@

.venv/arm/python: tools/arm_python.sh
	$< $(@D)

.venv/windows/python: tools/windows_python.sh
	rm -rf $(@D)
	$< $(@D)

.venv/newest/ready: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.14 pip
	$(@D)/bin/python -m pip install -q --no-compile -e . pytest hypothesis scipy
	touch $@

.venv/%: .venv/base
	$(INSTALL) -e '.[$*]'
	touch $@
