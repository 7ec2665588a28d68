BUILD ?= build
CUDA_HOME ?= /usr/local/cuda
CFLAGS ?= -O2 -g
ALL_CFLAGS = -std=c11 -Wall -Wextra -D_GNU_SOURCE -fPIC -fvisibility=hidden -I. -isystem $(CUDA_HOME)/include -MMD $(CFLAGS)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(shell find $(1) -name '*.c' 2>/dev/null))

all: $(call objects,proto cache kernels daemon client)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -c $< -o $@

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
