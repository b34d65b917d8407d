PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Window tests always get a virtual screen where there can be one: a desktop would interfere.
XVFB = $(shell command -v xvfb-run >/dev/null && echo 'QT_QPA_PLATFORM=xcb xvfb-run -a -s "-screen 0 1920x1200x24"')

.PHONY: demo test lint install-check screenshot benchmark setup libraries

demo: setup
	$(BIN)/brickpool demo

# torch's idle threads would spin on the other process's core.
test: setup
	OMP_WAIT_POLICY=passive $(XVFB) $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/npe2 validate --imports src/napari_brickpool/napari.yaml

install-check: setup
	scripts/check-installs

screenshot: setup
	$(XVFB) $(BIN)/brickpool demo --screenshot docs/screenshot.png --force
	$(XVFB) $(BIN)/python -m scripts.draw_tutorial docs
	$(XVFB) $(BIN)/python -m scripts.draw_faults docs
	$(XVFB) $(BIN)/python -m scripts.draw_sheets docs
	$(XVFB) $(BIN)/python -m scripts.draw_tracing docs
	$(XVFB) $(BIN)/python -m scripts.draw_3d docs

benchmark: setup
	$(BIN)/python -m benchmarks

setup: libraries $(READY)

libraries:
	@scripts/system-libraries

# The two install side by side, unless venv itself is among the missing libraries.
.SILENT: $(READY)
$(READY): pyproject.toml constraints.txt | $(shell $(PYTHON) -c 'import ensurepip' 2>/dev/null || echo libraries)
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	echo "Installing into .venv, which takes a few minutes."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
