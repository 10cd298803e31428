# Tests on the real CuPy, JAX, TensorFlow, RMM, ONNX Runtime and ggml over the simulated driver.
# They have a target of their own because each is a large download.

.PHONY: test-arrays
test-arrays: ## trace real CuPy, JAX and RMM; FRAMEWORKS=all, or FRAMEWORKS=tensorflow-2.22.1
	@$(SETUP) build test arrays
	$(MAKE) all sim
	DEPS='$(DEPS)' TEST_FRAMEWORKS='$(FRAMEWORKS)' $(PYTEST) tests/arrays
