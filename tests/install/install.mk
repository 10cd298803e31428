.PHONY: test-install
test-install: ## install by pip, git, wheel and make, outside the checkout, and run a job with each
	@$(SETUP) build test install
	$(MAKE) dist $(BUILD)/examples/batches
	+$(PYTEST) tests/install
