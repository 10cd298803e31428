# The programs behind the conformance, process and random tests.

SHIM_TESTS  := $(BUILD)/tests/shim
CONFORMANCE := $(SHIM_TESTS)/conformance

test-programs: $(CONFORMANCE)
gpu-programs: $(CONFORMANCE)

# Lazy binding, so that they start on a driver that lacks a call.
$(CONFORMANCE): $(call objects,$(wildcard tests/shim/conformance/*.c))
$(CONFORMANCE): | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -Wl,-z,lazy $(LINK_DRIVER) -ldl
