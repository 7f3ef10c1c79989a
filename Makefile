PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto

.PHONY: demo test test-isa lint

demo: .venv/base
	$(BIN)/stridewise bench

test: .venv/test
	$(PYTEST)

# The tests of generated code, again at each lower instruction-set level of this CPU.
test-isa: .venv/test
	@set -e; for isa in $$($(BIN)/python -c 'from stridewise.backends.cpu.target import available; \
	print(*(level.name for level in available()[:-1]))'); do \
	echo "STRIDEWISE_ISA=$$isa"; STRIDEWISE_ISA=$$isa $(PYTEST) $(ISA_TESTS); done

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/%: .venv/base
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
