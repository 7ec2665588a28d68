# `make lint` checks the whole tree, or only FILES; `make format` rewrites the same files.

FILES ?= $(shell find $(wildcard proto cache kernels daemon client examples tests mk *.py) -type f)
C_FILES = $(filter %.c %.h %.cu %.cuh %.cpp,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))
# Templates become whole programs only once `kctl emit` has filled them in.
TIDY_FILES = $(foreach file,$(filter %.c,$(FILES)),$(if $(findstring /templates/,$(file)),,$(file)))

.PHONY: lint format lint-format lint-python
lint: lint-format lint-python $(addprefix tidy/,$(TIDY_FILES))

lint-format:
	$(if $(C_FILES),@clang-format --dry-run --Werror $(C_FILES))

lint-python:
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff check -q $(PYTHON_FILES))
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff format -q --check $(PYTHON_FILES))
	$(if $(filter client/python/%,$(PYTHON_FILES)),@$(PYTHON) -m mypy)

tidy/%.c: always
	@clang-tidy --quiet $*.c -- $(SOURCE_FLAGS) -fno-caret-diagnostics -DGEMMD_TEST_HOOKS $(TIDY_FLAGS)

format:
	$(if $(C_FILES),@clang-format -i $(C_FILES))
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff check -q --fix-only $(PYTHON_FILES))
	$(if $(PYTHON_FILES),@$(PYTHON) -m ruff format -q $(PYTHON_FILES))
