PYTHON ?= python3
INSTALLED := .venv/.installed
BIN := $(CURDIR)/.venv/bin

# DVC finds `streetshift` on the PATH.
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-install lint bench

demo: $(INSTALLED)
	"$(BIN)/dvc" repro

# One thread a process: the tests already run one process a core.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

test-install:
	tests/install.sh

lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Every case runs even if one fails. For one case: make bench CASES=transfer_fits
CASES ?= transfer_fits hvsp_step hvsp_stream embed_photos score_photos prepare ratings point_join use_commands \
	find_copies photo_memory prepare_at_scale paper_stream commands
bench: $(INSTALLED)
	@failed=0; for case in $(CASES); do "$(BIN)/python" benchmarks/$$case.py || failed=1; done; exit $$failed

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
