# Tests with a real ipykernel. One of them has PyTorch's newest wheel, as test-versions does.

.PHONY: test-notebook
test-notebook: ## test the Jupyter kernel and %%mempool, with a real ipykernel
	@$(SETUP) build test versions notebook
	$(MAKE) all sim
	DEPS='$(DEPS)' $(PYTEST) tests/notebook
