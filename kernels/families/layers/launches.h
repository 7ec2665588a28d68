/* The helpers around grouped and gated products. Each launch is for the builder's problem. */
#pragma once

#include "kernels/core/builder.h"
#include "kernels/families/layers/layer_params.h"

extern const struct family groups_family, route_family, combine_family, gate_family, gate_rows_family,
    gate_gradient_family;

/* The table that one arrangement of a grouped product reads. */
struct reserved_table {
    struct group_table shape;
    struct location location;
    bool lists_tokens;
    struct location tokens;
};

struct reserved_table table_reserve(struct builder *builder, const struct arrangement *a);
void groups_add_launch(struct builder *builder, const struct reserved_table *table);

/* A layer's rows in the order of their experts, and where each choice's is. */
struct sorted_rows {
    struct location rows, places;
    int64_t ld;
};

void route_add_launch(struct builder *builder, const struct sorted_rows *sorted,
                      const struct reserved_table tables[ROUTE_TABLES]);
void combine_add_launch(struct builder *builder, const struct sorted_rows *sorted);

/* The one launch of an operation of passes.h. */
void pass_add_launch(struct builder *builder);

/* From the D of gated_inner_product, which is at `sums`. */
void gate_add_launch(struct builder *builder, struct location sums);
double gate_microseconds(const struct problem *problem, const struct gpu *gpu);
