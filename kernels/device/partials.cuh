// Adds the parts of a tile whose k was divided. The parts stay in the accumulator's type and are added in the
// order of k, and no block waits for another cluster.
#pragma once
#include "fragments.cuh"
#include "hopper.cuh"

struct alignas(16) Quad {
    Sum sums[4];
};

// A counter holds the launch's tag above the count of parts that have arrived. Any other content means zero, so
// the workspace needs no clearing; the last arrival removes the tag, since a graph replays the same one.
struct Counter {
    static constexpr u64 COUNT_MASK = 0xffff;
    u64 *word;
    u64 tag;

    METHOD Counter(u64 *address, u64 nonce) : word(address), tag((nonce | 1ull << 63) & ~COUNT_MASK) {}

    METHOD u64 read() const
    {
        u64 seen;
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(word) : "memory");
        return seen;
    }

    // Returns what was there before.
    METHOD u64 arrive(u64 seen) const
    {
        // If the swap fails, another part has just put the tag in.
        if ((seen & ~COUNT_MASK) != tag)
            atomicCAS(word, seen, tag);
        asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(seen) : "l"(word) : "memory");
        return seen;
    }
};

// Stream-K, for one of the `warps` warps of a unit that share a tile. True for the warp that arrives last, which
// then holds the whole sums.
template <int warps, int count>
INLINE bool gather_stream_k(const sm90_params &p, const work &work, u32 unit, int warp, Sum (&sums)[count])
{
    const schedule *s = &p.gemm.schedule;
    const u32 first = schedule_owner(s, work.tile, 0), last = schedule_owner(s, work.tile, s->steps - 1);
    const int lane = threadIdx.x % 32;
    auto part_of = [&](u32 owner) {
        return reinterpret_cast<Quad *>(p.partials) + (u64(schedule_slot(s, work.tile, owner)) * warps + warp) * 8 * count + lane;
    };
    const Counter counter(reinterpret_cast<u64 *>(p.counters) + first * warps + warp, p.nonce);
    const u64 all_others = counter.tag + (last - first);

    // Addition commutes, so either of the first two parts can start the sum from its registers. The first is
    // the end of its unit's range, and so usually finds the others waiting, and writes nothing.
    const bool starts_sum = unit - first < 2;
    u64 seen = __shfl_sync(WHOLE_WARP, lane == 0 ? counter.read() : 0, 0);
    if (seen != all_others || !starts_sum) {
        Quad *mine = part_of(unit);
        UNROLL for (int i = 0; i < count / 4; i++)
            global(mine + 32 * i) = {{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}};
        __syncwarp();
        seen = __shfl_sync(WHOLE_WARP, lane == 0 ? counter.arrive(seen) : 0, 0);
        if (seen != all_others)
            return false;
    }
    __syncwarp();
    if (lane == 0)
        *counter.word = 0;
    UNROLL for (int i = 0; i < count; i++)
        sums[i] = starts_sum ? sums[i] : -Sum(0);
    for (u32 owner = first; owner <= last; owner++) {
        if (owner == unit && starts_sum)
            continue;
        const uint4 *part = reinterpret_cast<const uint4 *>(part_of(owner));
        UNROLL for (int i = 0; i < count / 4; i++) {
            if (i % (count > 128 ? 4 : 16) == 0)
                __syncwarp(); // or ptxas starts more loads than it has registers for
            const uint4 bits = __ldcg(part + 32 * i);
            Quad quad;
            memcpy(&quad, &bits, sizeof quad);
            UNROLL for (int j = 0; j < 4; j++)
                sums[4 * i + j] = add(sums[4 * i + j], quad.sums[j]);
        }
    }
    return true;
}

// Split-K in a cluster of `ranks` blocks: fragment i of every rank goes to the shared memory of rank i % ranks,
// which adds and stores it. `place_of` gives a fragment's corner. The rest of the block must sync the cluster once.
template <int ranks, int threads, int count, class PlaceOf>
INLINE void store_split_k(const epilogue_params &p, Quad *scratch, u32 rank, const Sum (&sums)[count], PlaceOf place_of)
{
    constexpr int FRAGMENTS = count / 4, TURNS = (FRAGMENTS + ranks - 1) / ranks;
    scratch += threadIdx.x;
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
        uint4 bits;
        memcpy(&bits, sums + 4 * i, sizeof bits);
        const u32 to = in_block(shared_address(scratch + (i / ranks * ranks + rank) * threads), i % ranks);
        asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(bits.x), "r"(bits.y),
                     "r"(bits.z), "r"(bits.w)
                     : "memory");
    }
    cluster_sync();
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
        if (turn * ranks + rank >= FRAGMENTS)
            break;
        Quad total = scratch[turn * ranks * threads];
        UNROLL for (int from = 1; from < ranks; from++) {
            const Quad part = scratch[(turn * ranks + from) * threads];
            UNROLL for (int j = 0; j < 4; j++)
                total.sums[j] = add(total.sums[j], part.sums[j]);
        }
        store_fragments<1>(p, total.sums, place_of(turn * ranks + rank));
    }
}
