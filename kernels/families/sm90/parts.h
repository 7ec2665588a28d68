/* The members of sm90_family that have files of their own. */
#pragma once

#include "kernels/core/builder.h"
#include "kernels/core/cost.h"
#include "kernels/core/recipe.h"
#include "kernels/families/sm90/sm90_params.h"

const char *sm90_arrange(struct arrangement *a);
void sm90_add_launch(struct builder *builder, const struct arrangement *a);
void sm90_cost(const struct arrangement *a, struct block_work *work);

/* Parts of those that the families for packed weights use too. */
const char *sm90_split_tiles(struct arrangement *a); /* gives each tile a cluster, for split-K */
void sm90_map_lines(struct builder *builder, const struct arrangement *a, const struct input *input,
                    const struct view *view, int box_lines, const struct operand_maps *maps);
void sm90_define_x_from_registers(struct kernel_recipe *recipe, int chunk_n); /* see wgmma.cuh */
void sm90_place_stream_k(struct builder *builder, const struct arrangement *a, struct sm90_params *params);

/* That copy gathered rows by cp.async: see gather.cuh. */
static inline int sm90_gather_warps(const struct kernel_spec *spec)
{
    return spec->gathers && !(spec->swapped && spec->tile_n <= 16) ? 4 : 0;
}
