# The tests that need no GPU. Every tests/unit/*.c is a cmocka program; pytest runs the rest.
# A folder's own *.mk adds what its tests need built to `test-programs`.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/unit/%,$(wildcard tests/unit/*.c))
PYTEST      = TEST_BUILD_DIR=$(abspath $(BUILD)) $(PYTHON) -m pytest -q

.PHONY: test test-programs test-unit test-shim test-tools
test: ## get what is missing, build, and run every test that needs no GPU
	@$(SETUP) build test
	$(MAKE) test-programs $(UNIT_TESTS)
	$(MAKE) -j1 test-unit test-shim test-tools

test-programs: all

test-unit: $(UNIT_TESTS)
	@for program in $^; do $$program || exit; done

test-shim test-tools: test-%: test-programs
	$(PYTEST) tests/$*

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(TOOLS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lcmocka $(TOOL_LIBS)
