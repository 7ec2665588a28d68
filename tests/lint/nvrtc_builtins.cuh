// Declares what NVRTC builds in, so that clang-tidy can read the kernels without CUDA's headers.
#pragma once
#pragma clang system_header

#undef __CUDA_ARCH__
#define __CUDA_ARCH__ 900
#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __grid_constant__

struct uint4 {
    unsigned x, y, z, w;
};
struct float2 {
    float x, y;
};
struct float4 {
    float x, y, z, w;
};
struct double2 {
    double x, y;
};
extern const __device__ uint4 threadIdx, blockIdx, blockDim, gridDim;

#define RETURNS(type, name) template <class... Arguments> __device__ type name(Arguments...);
#define KEEPS_TYPE(name) template <class T, class... Rest> __device__ T name(T, Rest...);
#define FOLLOWS_POINTER(name) template <class T, class... Rest> __device__ T name(const T *, Rest...);
// clang-format off
RETURNS(void *, memcpy) RETURNS(void, __syncwarp) RETURNS(void, __threadfence) RETURNS(void, __trap)
RETURNS(int, __any_sync) RETURNS(int, __all_sync) RETURNS(int, __syncthreads_or) RETURNS(int, __syncthreads_count)
RETURNS(int, __double2hiint) RETURNS(int, __double2loint) RETURNS(int, __float_as_int)
RETURNS(unsigned, __float2uint_rn) RETURNS(unsigned, __float_as_uint) RETURNS(unsigned, __funnelshift_r)
RETURNS(int, __clz) RETURNS(int, __ffs)
RETURNS(unsigned, __byte_perm) RETURNS(unsigned, __umulhi) RETURNS(unsigned long, __cvta_generic_to_shared)
RETURNS(float, __int_as_float) RETURNS(float, __uint_as_float) RETURNS(double, __hiloint2double)
RETURNS(void *, __cvta_global_to_generic) RETURNS(void *, __cvta_shared_to_generic)
RETURNS(long long, __double_as_longlong) RETURNS(double, __longlong_as_double)
KEEPS_TYPE(__fadd_rn) KEEPS_TYPE(__fmul_rn) KEEPS_TYPE(__fmaf_rn) KEEPS_TYPE(__fdividef) KEEPS_TYPE(__expf)
KEEPS_TYPE(__dadd_rn) KEEPS_TYPE(__dmul_rn) KEEPS_TYPE(__fma_rn)
KEEPS_TYPE(erfc) KEEPS_TYPE(erfcf) KEEPS_TYPE(exp) KEEPS_TYPE(fabsf) KEEPS_TYPE(fminf) KEEPS_TYPE(fmaxf)
KEEPS_TYPE(sqrtf) KEEPS_TYPE(rintf) KEEPS_TYPE(frexp) KEEPS_TYPE(ldexp)
RETURNS(long long, __double2ll_rn)
KEEPS_TYPE(min) KEEPS_TYPE(max)
FOLLOWS_POINTER(__ldcg) FOLLOWS_POINTER(__ldg) FOLLOWS_POINTER(atomicCAS) FOLLOWS_POINTER(atomicAdd)
    // clang-format on
    template <class T>
    __device__ T __shfl_sync(unsigned, T, int, int = 32);
template <class T> __device__ T __shfl_xor_sync(unsigned, T, int);
template <class T> __device__ T __shfl_up_sync(unsigned, T, int);
__device__ __attribute__((const)) bool __isGlobal(const void *);
