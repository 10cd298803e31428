.PHONY: bench-instructions
bench-instructions: ## count what the shim adds to a PyTorch step; needs valgrind, and no GPU
	@$(SETUP) build test versions
	$(MAKE) all sim
	DEPS='$(DEPS)' TEST_BUILD_DIR=$(abspath $(BUILD)) PYTHONPATH=bench:tests \
	    $(PYTHON) -um model.instructions
