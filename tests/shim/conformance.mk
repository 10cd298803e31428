# The programs behind the conformance, process and random tests.

SHIM_TESTS      := $(BUILD)/tests/shim
CONFORMANCE     := $(SHIM_TESTS)/conformance
DRIVER_PROGRAMS := $(addprefix $(SHIM_TESTS)/processes/,scenarios handlers devices device_exits \
                                                       random_operations)
LOADER          := $(SHIM_TESTS)/processes/loader
LOADED          := $(addprefix $(SHIM_TESTS)/processes/,constructor.so plugin.so rival.so)

.PHONY: conformance-programs soak soak-random
test-programs gpu-programs: conformance-programs
conformance-programs: $(CONFORMANCE) $(DRIVER_PROGRAMS) $(LOADER) $(LOADED)

soak: soak-random
soak-random: all conformance-programs
	RANDOM_STEPS=100000000 $(PYTEST) --timeout 0 tests/shim/test_random_operations.py

# Lazy binding, so that they start on a driver that lacks a call.
$(CONFORMANCE): $(call objects,$(call sources_in,tests/shim/conformance))
$(DRIVER_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o
$(CONFORMANCE) $(DRIVER_PROGRAMS): | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -Wl,-z,lazy $(WRAPS) $(LINK_DRIVER) -ldl

# See churn.c and one_stack.c.
$(CONFORMANCE): WRAPS := -Wl,--wrap=cuMemAlloc_v2,--wrap=cuMemAllocPitch_v2
$(CONFORMANCE): | $(SHIM_TESTS)/libmpi.so
$(call objects,tests/shim/conformance/one_stack.c): PROJECT_CFLAGS += -fno-asynchronous-unwind-tables \
    -fno-unwind-tables

# Only its name matters.
$(SHIM_TESTS)/libmpi.so:
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ -x c /dev/null

$(LOADER): $(BUILD)/%: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -ldl

$(SHIM_TESTS)/processes/constructor.so: $(BUILD)/sim/libcuda.so.1
$(LOADED): $(BUILD)/%.so: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ -ldl
