PYTHON ?= python3
BIN := .venv/bin
# Python compiles a module when it is first imported, and most never are.
INSTALL := $(BIN)/python -m pip install -q --no-compile
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
ISA_TESTS ?= tests/kernels tests/matmul tests/gguf/test_quantized_tensors.py
ARM_TESTS ?= tests/deployment/test_main_jobs.py

# With it, every fresh interpreter would compile our sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo llama test test-all test-cuda test-isa test-arm test-install lint

demo: .venv/base
	$(BIN)/stridewise bench

llama: .venv/llama build/smollm2-q8_0.gguf
	$(BIN)/python examples/llama.py build/smollm2-q8_0.gguf --prompt "Write a haiku about rain."

build/smollm2-q8_0.gguf: | .venv/llama
	$(BIN)/python tools/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct $@ --type q8_0

test: .venv/test
	$(PYTEST)

# With PyTorch, JAX, Dask and the rest, whose tests otherwise skip.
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

.venv/%: .venv/base
	$(INSTALL) -e '.[$*]'
	touch $@
