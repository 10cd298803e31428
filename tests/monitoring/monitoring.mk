# Tests of `mempool top` in a real terminal, and of `mempool metrics` with a real Prometheus.

.PHONY: test-monitoring
test-monitoring: ## test top in tmux, and metrics with promtool, node_exporter and Prometheus
	@$(SETUP) build test monitoring
	$(MAKE) all sim
	DEPS='$(DEPS)' $(PYTEST) tests/monitoring

# For tests/shim/control/test_top.py, which needs none of those.
test-programs: $(BUILD)/tests/shim/control/holds_blocks
$(BUILD)/tests/shim/control/holds_blocks: $(call objects,tests/shim/control/holds_blocks.c) \
                                          $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $< $(LINK_DRIVER)
