/* What a cubin or PTX text says about itself. Read apart from the product's code, so that it checks that too.
 */
#ifndef GEMMD_TESTS_FAKE_DRIVER_IMAGE_H
#define GEMMD_TESTS_FAKE_DRIVER_IMAGE_H

#include "tests/fake_driver/fake.h"

/* Of an image with one entry point. A limit that it does not state is 0. */
struct image {
    bool ptx;
    int sm;
    bool exact;  /* an `a` target, for that one chip */
    int toolkit; /* as cuDriverGetVersion counts: 12040 */
    char kernel[KERNEL_NAME_MAX];
    unsigned parameter_bytes, static_shared_bytes, registers, max_threads, cluster;
};

CUresult image_read(const void *bytes, struct image *image);

#endif
