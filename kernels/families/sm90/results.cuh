// The epilogue of one warp's share of a wgmma tile: its loads, which start early, and its stores.
#pragma once
#include "kernels/common/gated_fragments.cuh"
#include "kernels/families/sm90/deferred_store.cuh"
#include "kernels/families/sm90/ring.cuh"

constexpr int BANDS = TILE_M / (16 * WARPS_M); // of 64 rows, for each warpgroup
constexpr int BAND_SUMS = TILE_N / 2, SUMS = BANDS * BAND_SUMS;
constexpr int PROMPT_COLUMNS = TILE_N - DEFERRED_COLUMNS;

// These follow from the registers that are free at the end of a tile.
constexpr bool LOADS_TERMS_EARLY = !PROMOTES && !RAW && !DIRECT && !GATED;
constexpr bool STAGES_BIAS = DEFERRED_COLUMNS && BANDS == 1 && ADDS_BIAS && !SWAPPED && !SCALED;
constexpr bool HAS_ROOM = BLOCKS_PER_SM == 1 && MATH_WARPS <= 8 && PARTS == 1 && SUMS <= 64 && !STREAM_K;
constexpr int REGISTERS_FOR_C = HAS_ROOM ? 64 : DEFERRED_COLUMNS ? 32 : MATH_WARPS > 8 ? 8 : 16;

// A tile's bias in the warp's staging memory, which is idle until the results have been combined. A lane
// finds the four values for two fragments side by side, so that one load does the work of four shuffles.
struct StagedBias {
    VALUE *memory;
    StoredTerms of_rows[2] = {};

    METHOD void write(const FragmentTerms<TILE_N / 8> &terms) const
    {
        const u32 lane = lane_afresh(), place = lane & 17 | (lane & 6) * 2 | (lane & 8) / 4;
        await_stores<0>();
        __syncwarp();
#pragma unroll
        for (int group = 0; group < FragmentTerms<TILE_N / 8>::GROUPS; group++)
            memory[32 * group + place] = widen_terms(terms.of_columns[group]).bias;
        __syncwarp();
    }

    METHOD Terms of_column(int i) const
    {
        struct alignas(16) Four {
            VALUE bias[4];
        };
        const Four four = reinterpret_cast<const Four *>(memory)[i / 4 * 4 + threadIdx.x % 4];
        return {1, four.bias[i % 4]};
    }
};

struct TileTerms {
    using OfBand = FragmentTerms<TILE_N / 8>;
    OfBand of_bands[BANDS];

    // For a block's first tile, if that is short: its terms then travel with its operands, not after them.
    INLINE void prefetch(const epilogue_params &p, Place at)
    {
        prefetch_bias(p, at);
#pragma unroll 1
        for (int band = 0; ADDS_C && band < BANDS; band++, at.row += 64)
            prefetch_c<TILE_N>(p, at);
    }

    METHOD void start_loading(const epilogue_params &p, Place at)
    {
        if (!LOADS_TERMS_EARLY)
            prefetch_bias(p, at);
#pragma unroll
        for (int band = 0; band < BANDS; band++, at.row += 64) {
            if (LOADS_TERMS_EARLY)
                of_bands[band] = OfBand::load(p, at);
            if (ADDS_C)
                prefetch_c<TILE_N>(p, at);
        }
    }

    METHOD OfBand of_band(const epilogue_params &p, int band, Place at) const
    {
        return LOADS_TERMS_EARLY ? of_bands[band] : OfBand::load(p, at);
    }
};

struct Results {
    Staging staging;
    DeferredStore deferred;

    METHOD StagedBias staged_bias(const sm90_params &p) const
    {
        return {reinterpret_cast<VALUE *>(staging.own_memory(p.out_mapped))};
    }

    // Once the terms have had time to arrive, and no store is deferred.
    METHOD void prepare(const sm90_params &p, const TileTerms &terms) const
    {
        if constexpr (STAGES_BIAS)
            staged_bias(p).write(terms.of_bands[0]);
    }

    METHOD void store_band(const sm90_params &p, const epilogue_params &epilogue, Value *values, Place at,
                           bool may_defer)
    {
        Value *rest = values + PROMPT_COLUMNS / 2;
        activate_all<PROMPT_COLUMNS / 2>(values);
        if (!STRIP_BYTES || !p.out_mapped) {
            activate_all<DEFERRED_COLUMNS / 2>(rest);
            staging.store_rows(epilogue, values, at);
            return;
        }
        if constexpr (GROUPS_ROWS)
            if (at.row + 16 > epilogue.rows)
                return staging.store_last_rows<TILE_N>(epilogue, values, at);
        staging.store_strips<PROMPT_COLUMNS>(p, values, at);
        at.column += PROMPT_COLUMNS;
        if (DEFERRED_COLUMNS && may_defer) {
            deferred.take(rest, at);
        } else {
            activate_all<DEFERRED_COLUMNS / 2>(rest);
            staging.store_strips<DEFERRED_COLUMNS>(p, rest, at);
        }
    }

    METHOD void store_gated_band(const sm90_params &p, epilogue_params epilogue, const Sum *sums, Place at)
    {
        constexpr int COUNT = (TILE_N + 15) / 16;
        Value values[4 * COUNT];
        gate_columns<COUNT>(epilogue, sums, values, at);
        at.column /= 2, epilogue.columns /= 2;
        if (DIRECT)
            store_singly<COUNT>(epilogue, values, at);
        else if (GROUPS_ROWS && at.row + 16 > epilogue.rows)
            staging.store_last_rows<8 * COUNT>(epilogue, values, at);
        else
            staging.store_strips<8 * COUNT>(p, values, at);
    }

    // `may_defer` promises a next tile of at least DeferredStore::STEPS_NEEDED.
    METHOD void store(const sm90_params &p, const epilogue_params &epilogue, const Sum *sums, Place at,
                      const TileTerms &terms, bool may_defer)
    {
#pragma unroll
        for (int band = 0; band < BANDS; band++, sums += BAND_SUMS, at.row += 64) {
            if constexpr (HALVED && SWAPPED) {
                if (band == 0)
                    store_gated_bands<TILE_N / 8>(epilogue, sums, at);
            } else if constexpr (GATED && SWAPPED) {
                store_gated_rows<TILE_N / 8>(epilogue, sums, at);
            } else if constexpr (GATED) {
                store_gated_band(p, epilogue, sums, at);
            } else if constexpr (DIRECT) {
                store_fragments<TILE_N / 8>(epilogue, sums, at);
            } else {
                Value values[BAND_SUMS];
                if constexpr (STAGES_BIAS)
                    combine_fragments<TILE_N / 8, REGISTERS_FOR_C>(epilogue, sums, values, at,
                                                                   staged_bias(p));
                else
                    combine_fragments<TILE_N / 8, REGISTERS_FOR_C>(epilogue, sums, values, at,
                                                                   terms.of_band(epilogue, band, at));
                store_band(p, epilogue, values, at, may_defer && band == BANDS - 1);
            }
        }
    }
};
