// Counts keys, and then weighs each count: atomics, shuffles, a local array, a real call and fast math.
#include <cuda_bf16.h>
#include <math.h>
#include <stdint.h>

#include <cstdint>

template <typename Count>
__global__ void count(uint32_t* counts, std::uint64_t* total, const uint16_t* keys, uint8_t stride, int n, int bins) {
    extern __shared__ unsigned char memory[];
    Count* own = (Count*)memory;
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
    __syncthreads();
    unsigned seen = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x, seen += stride) {
        atomicAdd(&own[keys[i]], Count(1));
    }
    for (int distance = 16; distance > 0; distance /= 2) seen += __shfl_down_sync(~0u, seen, distance);
    if (threadIdx.x % 32 == 0) atomicAdd((unsigned long long*)total, seen);
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(&counts[bin], (unsigned)own[bin]);
}

__device__ __noinline__ float weigh(unsigned count, __nv_bfloat16 scale) {
    float table[8];
    for (int i = 0; i < 8; i++) table[i] = __expf(-0.1f * i) + __sinf(i * float(M_PI) / 8) + tanhf(count + i);
    return __bfloat162float(scale) * table[count % 8] * logf(2.0f + count) / sqrtf(1.0f + count);
}

__global__ void finish(float* weights, float* spare, const uint32_t* counts, __nv_bfloat16 scale, int bins) {
    if (blockIdx.x == 0 && threadIdx.x == 0) spare[0] = 0;
    int bin = blockIdx.x * blockDim.x + threadIdx.x;
    if (bin < bins) weights[bin] = weigh(counts[bin], scale);
}

__global__ void plain(float* weights, uint64_t* total, const uint16_t* keys, uint8_t stride, __nv_bfloat16 scale, int n) {
    unsigned count = 0;
    for (int i = threadIdx.x; i < n; i += 32) count += keys[i] == blockIdx.x;
    for (int distance = 16; distance > 0; distance /= 2) count += __shfl_xor_sync(~0u, count, distance);
    if (threadIdx.x == 0) weights[blockIdx.x] = weigh(count, scale);
    if (threadIdx.x == 0 && blockIdx.x == 0) *total += (uint64_t)n * stride;
}
