// Hopper's barriers, clusters and copy engine. Shared memory is named by 32-bit addresses.
#pragma once
#include "kernels/common/common.cuh"
#include "kernels/families/sm90/sm90_params.h"

// True for one lane of a whole warp, the same one each time. Unlike a test of the lane's number, it tells the
// compiler that the copy engine's operands are uniform.
INLINE bool elected()
{
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

// The producer's warpgroup gives its registers to the consumers, as geometry_registers counts them.
template <int math_warps, bool moves, bool consumes> INLINE void move_registers()
{
    if constexpr (moves && consumes)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(math_warps == 8 ? 232 : 160));
    else if constexpr (moves)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(math_warps == 8 ? 40 : 32));
}

INLINE void barrier_init(u32 barrier, u32 arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// A ring's full barriers and then its empty ones. For one thread: lanes that took a stage each would take
// turns, with a fence for each.
template <int stages> INLINE void init_ring_barriers(u32 first, u32 writers, u32 readers)
{
    for (int stage = 0; stage < stages; stage++) {
        barrier_init(first + 8 * stage, writers);
        barrier_init(first + 8 * (stages + stage), readers);
    }
}

INLINE void publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

INLINE void barrier_expect(u32 barrier, u32 bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

INLINE void barrier_arrive(u32 barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Takes an address from in_block().
INLINE void barrier_arrive_remote(u32 barrier)
{
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_wait(u32 barrier, u32 parity)
{
    asm volatile("{ .reg .pred done;"
                 "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra retry; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// The same place in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank)
{
    u32 there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address), "r"(rank));
    return there;
}

INLINE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The two halves of a sync that orders no memory, but for barriers that were fenced after their
// initialisation. It saves cluster_sync's fence, which takes a round trip to L2.
INLINE void cluster_announce()
{
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

INLINE void cluster_await_peers()
{
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Writes 16 bytes in any block of the cluster, and counts them on a barrier there. Takes addresses from
// in_block().
INLINE void send_chunk(u32 to, uint4 bits, u32 barrier)
{
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define SEND_CHUNK \
    "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
#else
#define SEND_CHUNK                                                             \
    "st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4}; fence.acq_rel.cluster;" \
    "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%5], 16;"
#endif
    asm volatile(SEND_CHUNK ::"r"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w), "r"(barrier)
                 : "memory");
}

INLINE void prefetch_map(const encoded_map &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

struct Box {
    int inner, outer, batch;
};

#define LOAD_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define EVICT_FIRST "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
#define BOX_OPERANDS "r"(to), "l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.batch), "r"(barrier)

// Data that is read again gets no cache hint at all: even evict_normal slows loads that many blocks share.
INLINE void load_box(const encoded_map &map, Box box, u32 to, u32 barrier, bool read_once)
{
    if (read_once)
        asm volatile(EVICT_FIRST LOAD_BOX
                     ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], policy; }" ::BOX_OPERANDS
                     : "memory");
    else
        asm volatile(LOAD_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::BOX_OPERANDS : "memory");
}

// Fills the same place, and signals the same barrier, in each block of the mask.
INLINE void multicast_box(const encoded_map &map, Box box, u32 to, u32 barrier, bool read_once, u16 blocks)
{
    if (read_once)
        asm volatile(
            EVICT_FIRST LOAD_BOX
            ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, policy; }" ::BOX_OPERANDS,
            "h"(blocks)
            : "memory");
    else
        asm volatile(LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::BOX_OPERANDS,
                     "h"(blocks)
                     : "memory");
}

// Sound while another kernel may still write the box, since L2 is where its writes go.
INLINE void prefetch_box(const encoded_map &map, Box box)
{
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(box.inner),
                 "r"(box.outer), "r"(box.batch));
}

INLINE void store_box(const encoded_map &map, Box box, u32 from)
{
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(box.inner), "r"(box.outer), "r"(box.batch), "r"(from)
                 : "memory");
}

// Both addresses and the size are multiples of 16.
INLINE void store_bytes(void *to, u32 from, u32 bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 "cp.async.bulk.commit_group;" ::"l"(to),
                 "r"(from), "r"(bytes)
                 : "memory");
}

// Until all but this thread's last `pending` stores have read their shared memory.
template <int pending> INLINE void await_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

// Shows a warp's writes to shared memory to the copy engine.
INLINE void publish_to_copy_engine()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
}
