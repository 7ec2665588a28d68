# The program that tests kernels on a GPU. It is plain C: its own kernels are compiled by NVRTC as it starts.

HARNESS := $(call objects,tests/gpu/harness) $(call archives,kernels/jit kernels/launch)
TEST_PROGRAMS += $(BUILD)/tests/kernel-tests

.PHONY: kernel-tests
kernel-tests: $(BUILD)/tests/kernel-tests

$(BUILD)/tests/kernel-tests: $(call objects,tests/gpu/kernels) $(HARNESS)
	$(LINK) $(LIBRARIES)
