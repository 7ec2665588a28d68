#ifndef GEMMD_PROTO_COUNT_H
#define GEMMD_PROTO_COUNT_H

/* The number of elements in an array. */
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#endif
