# Any Python 3 will do: it only installs uv, which finds or downloads the one in .python-version.
PYTHON ?= python3
SCRIPTS = $(if $(filter Windows_NT,$(OS)),Scripts,bin)
UV ?= .uv/$(SCRIPTS)/uv
BIN = .venv/$(SCRIPTS)
DENO = DENO_NO_UPDATE_CHECK=1 $(BIN)/deno
TRAIN = $(BIN)/meercall train $(if $(DATA),"$(DATA)") $(ARGS)
export UV_COMPILE_BYTECODE ?= 1

.PHONY: install train paper test test-all lint ui bench

.uv/$(SCRIPTS)/uv:
	$(PYTHON) -m venv --clear .uv
	.uv/$(SCRIPTS)/python -m pip install --quiet "uv>=0.14"

# In a relocatable environment, the commands keep working after the project is moved or copied.
install: $(filter .uv/%,$(UV))
	@grep -qs "relocatable = true" .venv/pyvenv.cfg || $(UV) venv --relocatable --clear
	@$(UV) sync --frozen --inexact --extra dev
	@$(BIN)/python -m compileall -q inference training

train: install
	$(TRAIN) $(if $(FEATURES),--features "$(FEATURES)")

paper: install
	$(if $(DATA),,$(error DATA is required: make paper DATA=path/to/set-b))
	$(TRAIN) --protocol paper --no-detector --features "$(or $(FEATURES),paper)"

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-all: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --all-faults $(ARGS)

lint: install
	$(UV) lock --check --quiet
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(DENO) lint --quiet
	$(DENO) fmt --quiet --check
	$(BIN)/lint-imports --no-cache

ui: install
	$(BIN)/meercall ui $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)
