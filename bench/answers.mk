# Options such as `--runs 20`; `python -m answers.score --help` in bench/ lists them.
ANSWERS ?=

.PHONY: bench-answers
bench: bench-answers
bench-answers: ## score leak detection on seeded programs with a known truth; needs no GPU
	@$(SETUP) build test
	$(MAKE) $(BUILD)/mempool
	PYTHONPATH=bench $(PYTHON) -um answers.score --build $(BUILD) $(ANSWERS)
