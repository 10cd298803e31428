# What the tests of the trace, NVTX, the audit and host memory run.

TRACE_TESTS := $(BUILD)/tests/shim/trace
trace_object = $(call objects,tests/shim/trace/$(1).c)

.PHONY: trace-programs soak soak-trace
test-programs: trace-programs
gpu-programs: $(TRACE_TESTS)/actor
trace-programs: $(addprefix $(TRACE_TESTS)/,actor crowd crowd_check week rerecord host_actor \
                                            nvtx_spy.so tight_disk.so storage_spy.so \
                                            slow_thread.so cupti/libcupti.so.13)

$(TRACE_TESTS)/actor $(TRACE_TESTS)/crowd: $(TRACE_TESTS)/%: $(call trace_object,%) \
                                           $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $< $(LINK_DRIVER)

$(addprefix $(TRACE_TESTS)/,week crowd_check rerecord): $(TRACE_TESTS)/%: $(call trace_object,%) \
                                                        $(TOOLS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(TOOL_LIBS)

# Or the compiler would drop the blocks that nothing reads.
$(call trace_object,host_actor): PROJECT_CFLAGS += -fno-builtin
$(TRACE_TESTS)/host_actor: $(call trace_object,host_actor)
	@mkdir -p $(@D)
	$(LINK) -o $@ $<

$(TRACE_TESTS)/%.so: $(call trace_object,%)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $<

$(TRACE_TESTS)/cupti/libcupti.so.13: $(call trace_object,fake_cupti) $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $< $(LINK_DRIVER)

SOAK_EVENTS ?= 100000000
soak: soak-trace
soak-trace: all trace-programs
	SOAK_EVENTS=$(SOAK_EVENTS) $(PYTEST) -s --timeout 0 tests/shim/trace/test_crowd.py
