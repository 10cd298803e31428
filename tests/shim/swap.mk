# The programs behind the tests of swapping.

SWAP_PROGRAMS := $(addprefix $(BUILD)/tests/shim/swap/,job edges host)

test-programs: $(SWAP_PROGRAMS)
gpu-programs: $(BUILD)/tests/shim/swap/job

$(BUILD)/tests/shim/swap/job: $(call objects,$(wildcard tests/shim/swap/job_*.c))
$(BUILD)/tests/shim/swap/host: $(call objects,tests/shim/control/fake_cgroups.c)

# -rdynamic, since `host` stands in for some of the C library.
$(SWAP_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -rdynamic -o $@ $^ $(LINK_DRIVER)
