/* Reads the instruction that a return address follows. */
#pragma once

#include <stdbool.h>

/* True only if it is seen to call this library, through the caller's own table of imports. It may otherwise
 * have called a function of another object, which then jumped here: a tail call leaves no address of its own.
 */
bool call_site_is_direct(const void *return_address);
