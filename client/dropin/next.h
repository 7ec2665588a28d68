/* Finds the function that a caller would have reached if this drop-in library were not loaded. Safe with
 * threads, and leaves errno alone. */
#pragma once

/* Where the calls that one loaded object makes to one name go. */
struct next_target {
    void *function; /* NULL: no library had the name at the object's first call */
    int traits;     /* what the symbol's `inspect` returned */
    /* Not NULL if the caller is in doubt or links no such library, and another loaded one differs in
     * `deciding_traits`. Only the call's arguments can then tell which is meant. */
    void *rival;
    int rival_traits;
};

/* Make it static, with `name` and perhaps `inspect`. */
struct next_symbol {
    const char *name;
    int (*inspect)(const struct next_symbol *symbol, void *function); /* once for each calling object */
    int deciding_traits;
    struct next_binding *_Atomic bindings;
};

/* `caller` is __builtin_return_address(0) in the exported function. Only an object's first call searches.
 * The library that is found stays loaded. */
struct next_target next_find(struct next_symbol *symbol, const void *caller);

/* Another function of the library that holds `function`, or of those that it needs. NULL if there is none. */
void *next_beside(const void *function, const char *name);

/* The path of the object that holds `address`. Empty for the program itself, and for generated code. */
const char *next_object_path(const void *address);
