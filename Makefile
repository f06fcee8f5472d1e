PYTHON ?= python3
EXTRAS := dev,launchers,molecules,ogb,tensorboard,text,tune
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint smoke pins

run: $(READY)
	$(BIN)/python train.py task=node head=linear

# The workers share the cores, so idle threads must not spin.
test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q --numprocesses 2

smoke: $(READY)
	$(BIN)/python scripts/smoke.py

pins: $(READY)
	$(BIN)/python scripts/check_pins.py $(EXTRAS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
