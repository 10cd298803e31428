# Tests on real PyTorch, on the CPU. They have a target of their own because it is a large download.

.PHONY: test-torch
test-torch: ## get PyTorch for the CPU from conda-forge, and run the tests that use it
	@$(SETUP) build test torch
	$(MAKE) all
	$(PYTEST) tests/torch
