PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo docs test lint unit-tests test-slow test-floors wheel

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/pyrapool demo

docs: install
	$(BIN)/python tests/commands_page.py > docs/commands.md

# Side by side, since mypy alone would leave a core idle.
test: install
	$(MAKE) --jobs 2 lint unit-tests

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

unit-tests: install
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile -m "not slow"

# Exports, compilations and trainings that take long, and that other tests cover in part.
test-slow: install
	$(BIN)/pytest -q --numprocesses 2 -m slow

# The tests again, in an environment of their own, on the lowest versions that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv --clear $(VENV)-floors
	$(PYTHON) tests/floors.py > $(VENV)-floors/floors.txt
	$(VENV)-floors/bin/python -m pip install --quiet -c $(VENV)-floors/floors.txt -e ".[dev]"
	$(VENV)-floors/bin/pytest -q

wheel: install
	$(BIN)/python -m pip wheel --no-deps -w dist .
