PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo docs test lint

demo: $(INSTALLED)
	$(BIN)/sb3-xrl demo

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: $(INSTALLED)
	$(BIN)/python -m compileall -q sb3_xrl
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
# MOMAland asks for pygame, whose files would overwrite those of pygame-ce.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps momaland
	touch $@
