# The program behind test_swap_edges.py.

test-programs: $(BUILD)/tests/shim/swap/edges

$(BUILD)/tests/shim/swap/edges: $(BUILD)/obj/tests/shim/swap/edges.o | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LINK_DRIVER)
