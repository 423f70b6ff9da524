PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench

run: .venv
	$(BIN)/mxir gemm 1024 1024 1024 --type f16 --target gfx1201

# Two chips, without the slow tests. With MXIR_TEST_ALL=1, everything.
SELECTION ?= $(if $(MXIR_TEST_ALL),,--quick)
test: .venv
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest --numprocesses auto -q $(SELECTION)

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/python -m bench $(OPTIONS)

# The folder stays older than pyproject.toml until the install has succeeded.
.venv: pyproject.toml
	$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --editable '.[test,lint]' \
		|| { touch -c -t 200001010000 .venv; exit 1; }
	touch .venv
