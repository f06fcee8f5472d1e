PYTHON ?= python3
EXTRAS := dev,launchers,molecules,ogb,tensorboard,text,tune
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint smoke pins

run: $(READY)
	$(BIN)/python train.py task=node head=linear

test: $(READY)
	$(BIN)/python -m pytest -q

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
