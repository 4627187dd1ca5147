PYTHON ?= python3
BIN := .venv/bin
STUBS ?= proto
IN_PARALLEL ?= --numprocesses 2 --dist worksteal

# The tests start many Python processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-browser test-installs test-rules test-servers lint stubs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/leafscar demo

test: install
	$(BIN)/pytest $(IN_PARALLEL)

test-browser: install
	$(BIN)/pytest -m browser

test-installs: install
	$(BIN)/pytest -m installs

test-rules: install
	$(BIN)/pytest $(IN_PARALLEL) -m rules

test-servers: install
	$(BIN)/pytest -m servers -v

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf breaking proto --against tests/release/api.binpb
	$(BIN)/buf breaking proto --against tests/release/0.2.0/api.binpb
	$(BIN)/buf breaking proto --against tests/release/0.3.0/api.binpb

stubs: install
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=proto \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) --mypy_out=quiet:$(STUBS) \
		--mypy_grpc_out=quiet:$(STUBS) proto/leafscar/v1/*.proto
