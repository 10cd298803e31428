# The linters. Each C file has a stamp, so `make -j lint` runs in parallel and repeats only what
# changed.

SOURCE_FOLDERS := base bench examples interpose package pool tests tools trace
sources_named   = $(sort $(shell find $(wildcard $(SOURCE_FOLDERS)) -name '$(1)'))
C_FILES         = $(call sources_named,*.c) $(wildcard trace/*/*.cpp)
FORMATTED_FILES = $(foreach suffix,c h cu cpp hpp,$(call sources_named,*.$(suffix)))
TYPED_FILES     = $(filter-out tests/%,$(call sources_named,*.py))
SHELL_FILES     = $(shell grep -rlE '^.!/.*\b(ba)?sh$$' .ci scripts $(wildcard $(SOURCE_FOLDERS)))

.PHONY: lint lint-format lint-python lint-shell lint-c format
lint: ## check format, warnings and types in all C, Python, shell and the report's page
	@$(SETUP) build test lint
	$(MAKE) lint-format lint-python lint-shell lint-page
	$(MAKE) lint-c BUILD=$(BUILD)/lint CFLAGS='$(CFLAGS) -Werror'

lint-format:
	@clang-format --dry-run -Werror $(FORMATTED_FILES)
	$(PYTHON) -m ruff format --check --quiet

lint-python:
	$(PYTHON) -m ruff check --quiet
	@$(PYTHON) -m mypy $(TYPED_FILES)

lint-shell:
	shellcheck $(SHELL_FILES)

lint-c: $(patsubst %,$(BUILD)/obj/%.tidy,$(basename $(C_FILES)))

# The object brings the compiler's own warnings, and is remade when one of its headers changes.
$(BUILD)/obj/%.tidy: $(BUILD)/obj/%.o .clang-tidy
	@echo clang-tidy $*.c
	@clang-tidy --quiet $*.c -- $(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS) -fno-caret-diagnostics
	@touch $@

$(BUILD)/obj/trace/read/json_line.tidy: $(BUILD)/obj/%.tidy: $(BUILD)/obj/%.o .clang-tidy
	clang-tidy --quiet $*.cpp -- $(call as_cxx,$(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS))
	@touch $@

format: ## format all C and Python
	@$(SETUP) lint
	@clang-format -i $(FORMATTED_FILES)
	$(PYTHON) -m ruff check --quiet --select I --fix
	$(PYTHON) -m ruff format --quiet
