# `make matrix` compiles a spread of the kernels with each NVRTC; MATRIX=--full or MATRIX=--all widens it.

TEST_PROGRAMS += $(BUILD)/tests/matrix

$(BUILD)/tests/matrix: $(call objects,tests/matrix) $(call archives,kernels/jit)
	$(LINK) $(LIBRARIES)

.PHONY: matrix
matrix: $(BUILD)/tests/matrix
	$< $(MATRIX) $(wildcard .deps/nvrtc/*)
