PYTHON ?= python3
INSTALLED := .venv/.installed
BIN := $(CURDIR)/.venv/bin

# DVC finds `streetshift` on the PATH.
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint

demo: $(INSTALLED)
	"$(BIN)/dvc" repro

# One thread a process: the tests already run one process a core.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
