// Adds the parts of a tile whose k was divided. The parts stay in the accumulator's type and are added in a
// fixed order, and no block waits for another cluster.
#pragma once
#include "kernels/common/direct.cuh"
#include "kernels/families/sm90/counter.cuh"

constexpr int CHUNK_SUMS = 16 / sizeof(Sum);
struct alignas(16) Chunk {
    Sum sums[CHUNK_SUMS];
};

// Adding this changes nothing, not even the sign of a zero.
template <class T> INLINE T negative_zero()
{
    if constexpr (is_complex<T>)
        return {-0.0, -0.0};
    else
        return -T(0);
}

// Stream-K, for one of the `warps` warps of a unit that share a tile. Each has a counter for each shared
// tile, filed under the tile's first unit. It counts the parts that have arrived.
template <int warps> struct StreamK {
    const sm90_params &p;
    u32 unit, warp;

    METHOD u64 *counter(u32 first_unit) const
    {
        return &global(reinterpret_cast<u64 *>(p.counters) + first_unit * warps + warp);
    }
    INLINE u64 read(const u64 *counter)
    {
        u64 seen;
        asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(counter) : "memory");
        return seen;
    }

    // Tags the counters of this unit's first and last tiles, while the first stages are still on their way.
    METHOD void tag_counters() const
    {
        const schedule *s = &p.gemm.schedule;
        if (unit < s->sharing_units && threadIdx.x % 32 < 2)
            tag_counter(p, counter(threadIdx.x % 2
                                       ? unit
                                       : schedule_owner(s, schedule_shared_begin(s, unit) / s->steps, 0)));
        __syncwarp();
    }

    template <int count> METHOD Chunk *part(u32 tile, u32 owner) const
    {
        const u64 slot = schedule_slot(&p.gemm.schedule, tile, owner);
        return reinterpret_cast<Chunk *>(p.partials) + (slot * warps + warp) * 32 * (count / CHUNK_SUMS) +
               threadIdx.x % 32;
    }

    // Returns what the counter held before.
    template <int count> METHOD u64 deposit(u32 tile, u64 *word, const Sum (&sums)[count]) const
    {
        Chunk *mine = part<count>(tile, unit);
#pragma unroll
        for (int i = 0; i < count / CHUNK_SUMS; i++) {
            Chunk chunk;
#pragma unroll
            for (int j = 0; j < CHUNK_SUMS; j++)
                chunk.sums[j] = sums[CHUNK_SUMS * i + j];
            global(mine + 32 * i) = chunk;
        }
        __syncwarp();
        u64 seen = 0;
        if (threadIdx.x % 32 == 0)
            asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], 1;" : "=l"(seen) : "l"(word) : "memory");
        __syncwarp(); // extends lane 0's acquire to the other lanes' loads; a shuffle orders no memory
        return __shfl_sync(WHOLE_WARP, seen, 0);
    }

    template <int count> METHOD void add_part(u32 tile, u32 owner, Sum (&sums)[count]) const
    {
        const uint4 *theirs = reinterpret_cast<const uint4 *>(part<count>(tile, owner));
#pragma unroll
        for (int i = 0; i < count / CHUNK_SUMS; i++) {
            if (i % (sizeof sums > 512 ? 4 : 16) == 0)
                __syncwarp(); // or ptxas starts more loads than it has registers for
            const uint4 bits = __ldcg(theirs + 32 * i);
            Chunk chunk;
            memcpy(&chunk, &bits, sizeof chunk);
#pragma unroll
            for (int j = 0; j < CHUNK_SUMS; j++)
                sums[CHUNK_SUMS * i + j] = add(sums[CHUNK_SUMS * i + j], chunk.sums[j]);
        }
    }

    // True for the warp that arrives last, which then holds the whole sums.
    template <int count> METHOD bool gather(const work &work, Sum (&sums)[count]) const
    {
        const schedule *s = &p.gemm.schedule;
        const u32 first = schedule_owner(s, work.tile, 0), last = schedule_owner(s, work.tile, s->steps - 1);
        u64 *word = counter(first);
        const u64 all_others = counter_tag(p) + (last - first);
        // The last part is the last work of its unit. The other parts have usually arrived by then, and it
        // need not be written.
        const bool awaited = unit == last && __all_sync(WHOLE_WARP, read(word) == all_others);
        if (!awaited && deposit(work.tile, word, sums) != all_others)
            return false;
        if (threadIdx.x % 32 == 0)
            *word = 0;
        // The sum runs from the last part to the first. Addition commutes, so either of the last two can
        // start it from its registers.
        const bool starts_sum = last - unit < 2;
#pragma unroll
        for (int i = 0; i < count; i++)
            sums[i] = starts_sum ? sums[i] : negative_zero<Sum>();
        for (u32 owner = last + 1; owner-- > first;)
            if (owner != unit || !starts_sum)
                add_part(work.tile, owner, sums);
        return true;
    }
};

// The most neighbouring fragments that each of the ranks can take at a time, from rows of `across`.
INLINE constexpr int fragments_together(int fragments, int ranks, int across)
{
    int together = fragments % ranks ? 1 : fragments / ranks;
    while (together > 1 && (across % together || fragments / ranks % together))
        together--;
    return together;
}

// Split-K in a cluster of `ranks` blocks. A warp's fragments are dealt to the ranks' shared memory in groups
// of TOGETHER, which each then adds and passes to `store`, with the number of the first. A rank's `barrier`
// counts its warps and the bytes that they await, so a rank ends only after all writes to it.
template <int ranks, int threads, int TOGETHER, int count, class Store>
INLINE void add_in_cluster(Chunk *scratch, u32 barrier, u32 rank, bool inside, const Sum (&sums)[count],
                           Store store)
{
    constexpr int FRAGMENTS = count / 4;
    constexpr int GROUPS = FRAGMENTS / TOGETHER, TURNS = (GROUPS + ranks - 1) / ranks;
    auto slot = [&](int turn, int i, u32 from) {
        return scratch + ((turn * TOGETHER + i) * ranks + from) * threads + threadIdx.x;
    };
    const u32 own_groups = (GROUPS + ranks - 1 - rank) / ranks;
    if (threadIdx.x % 32 == 0)
        barrier_expect(barrier, inside * own_groups * TOGETHER * ranks * 32 * sizeof(Chunk));
    if (!inside)
        return;
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++) {
        uint4 bits;
        memcpy(&bits, sums + 4 * i, sizeof bits);
        const u32 owner = i / TOGETHER % ranks;
        send_chunk(in_block(shared_address(slot(i / TOGETHER / ranks, i % TOGETHER, rank)), owner), bits,
                   in_block(barrier, owner));
    }
    barrier_wait(barrier, 0);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int first = (turn * ranks + rank) * TOGETHER;
        if (first >= FRAGMENTS)
            break;
        Sum total[4 * TOGETHER];
#pragma unroll
        for (int i = 0; i < TOGETHER * ranks; i++) {
            const Chunk part = *slot(turn, i / ranks, i % ranks);
#pragma unroll
            for (int j = 0; j < 4; j++)
                total[i / ranks * 4 + j] =
                    i % ranks ? add(total[i / ranks * 4 + j], part.sums[j]) : part.sums[j];
        }
        store(first, total);
    }
}

// For a warp with bands of `across` fragments, 64 rows apart.
template <int ranks, int threads, int across, int count>
INLINE void store_split_k(const epilogue_params &p, Chunk *scratch, u32 barrier, u32 rank,
                          const Sum (&sums)[count], Place corner)
{
    constexpr int TOGETHER = fragments_together(count / 4, ranks, across);
    auto store = [&](int first, const Sum(&total)[4 * TOGETHER]) {
        store_fragments<TOGETHER>(
            p, total, {corner.batch, corner.row + first / across * 64, corner.column + first % across * 8});
    };
    add_in_cluster<ranks, threads, TOGETHER>(scratch, barrier, rank, corner.row < p.rows, sums, store);
}
