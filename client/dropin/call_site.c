#include "client/dropin/call_site.h"

#include <link.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
struct reading {
    const uint8_t *site;
    const void *callee;
};

static bool holds(const struct dl_phdr_info *object, const void *address, size_t bytes)
{
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum;
         segment++) {
        const uintptr_t offset = (uintptr_t)address - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && offset < segment->p_memsz &&
            bytes <= segment->p_memsz - offset)
            return true;
    }
    return false;
}

/* The address that the instruction's last four bytes give, if it has this opcode. Else NULL. */
static const uint8_t *operand_of(const struct dl_phdr_info *object, const uint8_t *instruction,
                                 const char *opcode)
{
    int32_t distance;
    const size_t length = strlen(opcode);
    if (!holds(object, instruction, length + sizeof distance) || memcmp(instruction, opcode, length) != 0)
        return NULL;
    memcpy(&distance, instruction + length, sizeof distance);
    return instruction + length + sizeof distance + distance;
}

/* A call goes to a stub that jumps through a slot of the GOT, or with -fno-plt through the slot itself. */
static int read_callee(struct dl_phdr_info *object, size_t size, void *context)
{
    static const char *const jumps[] = {"\xff\x25", "\xf3\x0f\x1e\xfa\xff\x25",
                                        "\xf3\x0f\x1e\xfa\xf2\xff\x25", NULL};
    struct reading *reading = context;
    (void)size;
    if (!holds(object, reading->site - 1, 1))
        return 0;
    const uint8_t *stub = operand_of(object, reading->site - 5, "\xe8");
    const uint8_t *slot = operand_of(object, reading->site - 6, "\xff\x15");
    for (const char *const *jump = jumps; *jump && stub && !slot; jump++)
        slot = operand_of(object, stub, *jump);
    if (slot && holds(object, slot, sizeof reading->callee))
        memcpy((void *)&reading->callee, slot, sizeof reading->callee);
    return 1;
}

static int is_this_library(struct dl_phdr_info *object, size_t size, void *callee)
{
    (void)size;
    return holds(object, callee, 1) && holds(object, (const void *)call_site_is_direct, 1);
}

bool call_site_is_direct(const void *return_address)
{
    struct reading reading = {.site = return_address};
    dl_iterate_phdr(read_callee, &reading);
    return reading.callee && dl_iterate_phdr(is_this_library, (void *)reading.callee);
}
#else
bool call_site_is_direct(const void *return_address)
{
    (void)return_address;
    return false;
}
#endif
