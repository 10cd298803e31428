# The program behind the tests of swapping.

test-programs gpu-programs: $(BUILD)/tests/shim/swap/job

$(BUILD)/tests/shim/swap/job: $(BUILD)/obj/tests/shim/swap/job.o | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LINK_DRIVER)
