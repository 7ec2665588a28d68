// The warpgroup's multiply: 64 rows of X by CHUNK_N rows of Y, over 32 bytes of k, both from shared memory.
// Defines: MMA_TYPE, CHUNK_N, X_K_MAJOR, Y_K_MAJOR.
#pragma once
#include "kernels/common/numbers.cuh"

// The instruction names every accumulator. Operands 0 to 2 are the descriptors and the flag, so that the
// accumulators' numbers, from 3 on, are the same for every width. The first is written out, having no comma.
// clang-format off
#define REGISTERS_8(F) F(4) F(5) F(6)
#define REGISTERS_16(F) REGISTERS_8(F) F(7) F(8) F(9) F(10)
#define REGISTERS_24(F) REGISTERS_16(F) F(11) F(12) F(13) F(14)
#define REGISTERS_32(F) REGISTERS_24(F) F(15) F(16) F(17) F(18)
#define REGISTERS_40(F) REGISTERS_32(F) F(19) F(20) F(21) F(22)
#define REGISTERS_48(F) REGISTERS_40(F) F(23) F(24) F(25) F(26)
#define REGISTERS_56(F) REGISTERS_48(F) F(27) F(28) F(29) F(30)
#define REGISTERS_64(F) REGISTERS_56(F) F(31) F(32) F(33) F(34)
#define REGISTERS_72(F) REGISTERS_64(F) F(35) F(36) F(37) F(38)
#define REGISTERS_80(F) REGISTERS_72(F) F(39) F(40) F(41) F(42)
#define REGISTERS_88(F) REGISTERS_80(F) F(43) F(44) F(45) F(46)
#define REGISTERS_96(F) REGISTERS_88(F) F(47) F(48) F(49) F(50)
#define REGISTERS_104(F) REGISTERS_96(F) F(51) F(52) F(53) F(54)
#define REGISTERS_112(F) REGISTERS_104(F) F(55) F(56) F(57) F(58)
#define REGISTERS_120(F) REGISTERS_112(F) F(59) F(60) F(61) F(62)
#define REGISTERS_128(F) REGISTERS_120(F) F(63) F(64) F(65) F(66)
#define REGISTERS_136(F) REGISTERS_128(F) F(67) F(68) F(69) F(70)
#define REGISTERS_144(F) REGISTERS_136(F) F(71) F(72) F(73) F(74)
#define REGISTERS_152(F) REGISTERS_144(F) F(75) F(76) F(77) F(78)
#define REGISTERS_160(F) REGISTERS_152(F) F(79) F(80) F(81) F(82)
#define REGISTERS_168(F) REGISTERS_160(F) F(83) F(84) F(85) F(86)
#define REGISTERS_176(F) REGISTERS_168(F) F(87) F(88) F(89) F(90)
#define REGISTERS_184(F) REGISTERS_176(F) F(91) F(92) F(93) F(94)
#define REGISTERS_192(F) REGISTERS_184(F) F(95) F(96) F(97) F(98)
#define REGISTERS_200(F) REGISTERS_192(F) F(99) F(100) F(101) F(102)
#define REGISTERS_208(F) REGISTERS_200(F) F(103) F(104) F(105) F(106)
#define REGISTERS_216(F) REGISTERS_208(F) F(107) F(108) F(109) F(110)
#define REGISTERS_224(F) REGISTERS_216(F) F(111) F(112) F(113) F(114)
#define REGISTERS_232(F) REGISTERS_224(F) F(115) F(116) F(117) F(118)
#define REGISTERS_240(F) REGISTERS_232(F) F(119) F(120) F(121) F(122)
#define REGISTERS_248(F) REGISTERS_240(F) F(123) F(124) F(125) F(126)
#define REGISTERS_256(F) REGISTERS_248(F) F(127) F(128) F(129) F(130)

#define WGMMA_TYPES_f16  "k16.f32.f16.f16"
#define WGMMA_TYPES_bf16 "k16.f32.bf16.bf16"
#define WGMMA_TYPES_tf32 "k8.f32.tf32.tf32"
#define WGMMA_TYPES_e4m3 "k32.f32.e4m3.e4m3"
#define WGMMA_TYPES_e5m2 "k32.f32.e5m2.e5m2"
#define WGMMA_TYPES_s8   "k32.s32.s8.s8"
#define TRANSPOSE_IF_K_MAJOR_0 ", 1"
#define TRANSPOSE_IF_K_MAJOR_1 ", 0"
#define WGMMA_OPTIONS_f16  ", 1, 1" JOIN(TRANSPOSE_IF_K_MAJOR_, X_K_MAJOR) JOIN(TRANSPOSE_IF_K_MAJOR_, Y_K_MAJOR)
#define WGMMA_OPTIONS_bf16 WGMMA_OPTIONS_f16
#define WGMMA_OPTIONS_tf32 ", 1, 1"
#define WGMMA_OPTIONS_e4m3 ", 1, 1"
#define WGMMA_OPTIONS_e5m2 ", 1, 1"
#define WGMMA_OPTIONS_s8   ""
#define FROM_REGISTERS_OPTIONS_f16  ", 1, 1, 0"
#define FROM_REGISTERS_OPTIONS_bf16 ", 1, 1, 0"
#define FROM_REGISTERS_OPTIONS_tf32 ", 1, 1"
#define FROM_REGISTERS_OPTIONS_e4m3 ", 1, 1"

#define QUOTE_EXPANDED(x) #x
#define QUOTE(x) QUOTE_EXPANDED(x)
#define PASTE_EXPANDED(a, b) a##b
#define PASTE(a, b) PASTE_EXPANDED(a, b) // JOIN cannot expand inside itself
#define REGISTERS PASTE(REGISTERS_, CHUNK_N)
#define AS_TEXT(operand) ", %" #operand
#define AS_FLOAT(operand) , "+f"(sums[operand - 3])
#define AS_INTEGER(operand) , "+r"(sums[operand - 3])
#define WGMMA(AS_OPERAND)                                                                            \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                                         \
                 "wgmma.mma_async.sync.aligned.m64n" QUOTE(CHUNK_N) PASTE(WGMMA_TYPES_, MMA_TYPE)    \
                 " {%3" REGISTERS(AS_TEXT) "}, %0, %1, add" PASTE(WGMMA_OPTIONS_, MMA_TYPE) "; }"    \
                 : "+l"(x), "+l"(y), "+r"(accumulate) AS_OPERAND(3) REGISTERS(AS_OPERAND))

// With X from registers. Its last word, Y and the flag follow the accumulators, and defines give their numbers.
#ifdef LAST_X_OPERAND
INLINE void wgmma_from_registers(f32 *sums, u32 (&x)[4], u64 y, int accumulate = 1)
{
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" QUOTE(FLAG_OPERAND) ", 0;"
                 "wgmma.mma_async.sync.aligned.m64n" QUOTE(CHUNK_N) PASTE(WGMMA_TYPES_, MMA_TYPE)
                 " {%3" REGISTERS(AS_TEXT) "}, {%0, %1, %2, %" QUOTE(LAST_X_OPERAND) "}, %" QUOTE(Y_OPERAND)
                 ", add" PASTE(FROM_REGISTERS_OPTIONS_, MMA_TYPE) "; }"
                 : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]) AS_FLOAT(3) REGISTERS(AS_FLOAT)
                 : "r"(x[3]), "l"(y), "r"(accumulate));
}
#endif
// clang-format on

// Older compilers serialise every wgmma if one's operand is written while another runs.
constexpr bool WRITES_BESIDE_WGMMA = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204;

template <class T> INLINE void wgmma(T *sums, u64 x, u64 y, int accumulate)
{
    if constexpr (is_same<T, f32>)
        WGMMA(AS_FLOAT);
    else
        WGMMA(AS_INTEGER);
}

INLINE void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending> INLINE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from moving uses of the accumulators across a wait or a fence.
template <class T, int count> INLINE void pin(T (&sums)[count])
{
#pragma unroll
    for (int i = 0; i < count; i++) {
        if constexpr (is_same<T, f32>)
            asm volatile("" : "+f"(sums[i])::"memory");
        else
            asm volatile("" : "+r"(sums[i])::"memory");
    }
}

// An operand's tile, laid out as ring.cuh says.
template <bool k_major, int line_bytes> struct Descriptor {
    static constexpr u64 LEADING = k_major ? 16 : 64 * line_bytes, STRIDE = 8 * line_bytes;
    static constexpr u64 HIGH = STRIDE / 16 << 32 | (line_bytes == 128 ? 1ull : 2ull) << 62;
    u32 low;

    METHOD explicit Descriptor(u32 tile) : low((tile & 0x3ffff) / 16 | LEADING / 16 << 16) {}

    // For the `slice`-th 32 bytes of k, `bytes` into the tile.
    METHOD u64 at(int bytes, int slice) const
    {
        return HIGH | (low + (bytes + slice * (k_major ? 32 : 16 * line_bytes)) / 16);
    }
};
