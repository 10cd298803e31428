# The programs behind the tests of pausing.

test-programs: $(BUILD)/tests/shim/control/job $(BUILD)/tests/shim/control/fake_cgroups.so
gpu-programs: $(BUILD)/tests/shim/control/job

$(BUILD)/tests/shim/control/job: $(call objects,tests/shim/control/job.c) | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LINK_DRIVER)

$(BUILD)/tests/shim/control/fake_cgroups.so: $(call objects,tests/shim/control/fake_cgroups.c)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^
