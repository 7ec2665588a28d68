# The PyTorch part of `make bench`. It needs a Python that has PyTorch, which `make deps` does not install.

TORCH_PYTHON ?= python3

.PHONY: bench bench-experts bench-pytorch bench-cold
bench: bench-pytorch bench-experts bench-cold
bench-cold: all
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python $(TORCH_PYTHON) tests/bench/cold_start.py $(call SAVED_AS,cold_start)
bench-experts: all
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python$${PYTHONPATH:+:$$PYTHONPATH} $(TORCH_PYTHON) tests/bench/experts.py \
	    $(EXPERTS_FLAGS) $(call SAVED_AS,experts)
bench-pytorch: all
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python $(TORCH_PYTHON) tests/bench/pytorch.py $(call SAVED_AS,pytorch)

.PHONY: bench-quantized
bench: bench-quantized
bench-quantized: all bench-folder
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python$${PYTHONPATH:+:$$PYTHONPATH} $(TORCH_PYTHON) tests/bench/quantized.py \
	    $(QUANTIZED_FLAGS) $(call SAVED_AS,quantized)

.PHONY: bench-emulation
bench: bench-emulation
bench-emulation: all bench-folder
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python $(TORCH_PYTHON) tests/bench/emulation.py $(call SAVED_AS,emulation)
