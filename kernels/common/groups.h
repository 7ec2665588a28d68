/* Which tile of which group a block of a grouped product computes. Compiles as C and as CUDA, so that tests
 * on the CPU cover it.
 *
 * The sizes of the groups are known only on the GPU. So a small launch first writes a table to the workspace,
 * and a product trusts that table alone. Bad offsets are clamped as it is written.
 *
 * Where groups cut rows, a slot is one tile's height of one group, and the table has an entry for each slot.
 * A group's slots form bands. A band's tiles run down the band first, and then across the weights, so that
 * each tile of weights comes from memory once for the whole band. Where groups cut k, the table has an entry
 * for each group, and the groups are the batches of an ordinary schedule.
 *
 * For a kernel that gathers, a list follows the most entries that the table could have. It has an int for
 * each row of the groups: the token, or row of A, that belongs there. */
#ifndef GEMMD_GROUPS_H
#define GEMMD_GROUPS_H

#include "kernels/common/params.h"

enum { GROUPS_MAX = 1024 };

struct __attribute__((aligned(16))) group_entry {
    unsigned short group, band_slots;
    unsigned band_first; /* the slot that its band starts with */
    int begin, end;      /* the band's first row, or the group's first k; the group's end */
};

/* The table starts with one of these. */
struct __attribute__((aligned(16))) group_header {
    unsigned slots;
};

/* For the launch that writes a table. */
struct group_table {
    unsigned long long address;
    unsigned slot_rows; /* 0 where groups cut k */
    unsigned band_slots;
};

/* The argument of a grouped kernel whose dense twin takes gemm_params. The schedule's `tiles` is an upper
 * bound, and where groups cut rows, `tiles_along` counts the tiles across the weights, and `tiles_across`
 * is group_slots_max. */
struct grouped_params {
    struct gemm_params gemm;
    unsigned long long table;
};

/* A group's end, given the one before it and the caller's word for it. */
SCHEDULE_FUNCTION int group_end(int begin, int offset, int extent)
{
    return offset < begin ? begin : offset > extent ? extent : offset;
}

SCHEDULE_FUNCTION unsigned group_slots(int rows, unsigned slot_rows)
{
    return slot_rows ? ((unsigned)rows + slot_rows - 1) / slot_rows : 1;
}

/* The most slots that any offsets can give. */
SCHEDULE_FUNCTION unsigned group_slots_max(int rows, int groups, unsigned slot_rows)
{
    const unsigned started = (unsigned)(groups < rows ? groups : rows);
    return slot_rows ? started + ((unsigned)rows - started) / slot_rows : (unsigned)groups;
}

/* In bytes from the table's start. */
SCHEDULE_FUNCTION unsigned long long group_tokens_offset(unsigned slots_max)
{
    return sizeof(struct group_header) + (unsigned long long)slots_max * sizeof(struct group_entry);
}

/* The entry of slot `first + index`, in a group whose slots start at `first`. Its bands are even. */
SCHEDULE_FUNCTION struct group_entry group_entry_of(const struct group_table *table, unsigned group,
                                                    int begin, int end, unsigned first, unsigned index)
{
    const unsigned slots = group_slots(end - begin, table->slot_rows);
    const unsigned bands = (slots + table->band_slots - 1) / table->band_slots;
    const unsigned band = share_holding(slots, bands, index), top = share_begin(slots, bands, band);
    struct group_entry entry;
    entry.group = (unsigned short)group;
    entry.band_slots = (unsigned short)(share_begin(slots, bands, band + 1) - top);
    entry.band_first = first + top;
    entry.begin = begin + (int)(top * table->slot_rows);
    entry.end = end;
    return entry;
}

struct group_tile {
    unsigned group;
    unsigned across; /* which tile of the weights */
    int row, end;    /* its first row, and its group's end */
};

/* `entry` is that of slot `tile / tiles_across`. */
SCHEDULE_FUNCTION struct group_tile group_tile_of(struct group_entry entry, unsigned tile,
                                                  unsigned tiles_across, unsigned slot_rows)
{
    const unsigned within = tile - entry.band_first * tiles_across;
    struct group_tile found;
    found.group = entry.group;
    found.across = within / entry.band_slots;
    found.row = entry.begin + (int)(within % entry.band_slots * slot_rows);
    found.end = entry.end;
    return found;
}

/* An empty group of k takes one step, of zeros. */
SCHEDULE_FUNCTION unsigned group_steps(struct group_entry entry, int tile_k)
{
    return entry.end > entry.begin ? (unsigned)((entry.end - entry.begin + tile_k - 1) / tile_k) : 1;
}

/* A step of a group of k must read zeros past the group's end, but TMA gives zeros only outside its map. So
 * the map has overlapping windows of `tile_k` lines, one starting at each k, and a box is shifted until only
 * the lines that are wanted lie within its window. Both operands shift alike. The extent is 2 tile_k or more.
 */
struct k_window {
    int start, line;
};

SCHEDULE_FUNCTION struct k_window k_window_of(int k, int end, int tile_k)
{
    const int stop = end < k + tile_k ? end : k + tile_k, missing = tile_k - (stop - k);
    struct k_window window;
    window.start = stop >= tile_k ? stop - tile_k : k;
    window.line = stop >= tile_k ? missing : -missing;
    return window;
}

#endif
