# Tests on PyTorch's CUDA wheels over the simulated driver, and on the newest CUDA headers. They
# have a target of their own because each wheel is a large download.

.PHONY: test-versions
test-versions: ## check every symbol and layout on real PyTorch wheels; TORCH=all, or TORCH=2.9.1
	@$(SETUP) build test versions
	$(MAKE) all sim
	DEPS='$(DEPS)' TEST_TORCH='$(TORCH)' $(PYTEST) tests/versions
