// Hopper's barriers, clusters and copy engine. Shared memory is named by 32-bit addresses.
#pragma once
#include "common.cuh"

// True for one lane of a whole warp, the same one each time. Unlike a test of the lane's number, it tells the
// compiler that the copy engine's operands are uniform.
INLINE bool elected()
{
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

INLINE void barrier_init(u32 barrier, u32 arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void barrier_expect(u32 barrier, u32 bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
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

// Only a meeting: it orders no memory, and so does not wait for stores to drain.
INLINE void cluster_meet()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

INLINE u64 l2_policy(bool read_once)
{
    u64 normal, first;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    return read_once ? first : normal;
}

INLINE void prefetch_map(const encoded_map &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

struct Box {
    int inner, outer, batch;
};

INLINE void load_box(const encoded_map &map, Box box, u32 to, u32 barrier, u64 policy)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.batch), "r"(barrier), "l"(policy)
                 : "memory");
}

// Fills the same place, and signals the same barrier, in each block of the mask.
INLINE void multicast_box(const encoded_map &map, Box box, u32 to, u32 barrier, u64 policy, u16 blocks)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
                 "l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.batch), "r"(barrier), "h"(blocks), "l"(policy)
                 : "memory");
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
