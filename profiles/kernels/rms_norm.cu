// y[r, c] = x[r, c] * weight[c] / sqrt(mean(x[r, :]^2) + epsilon), in half precision with float sums.
//
// LANES threads share a row, and a block has ROWS rows. Many short rows want a few lanes each, and a few long
// rows want a whole block each.

#include <cuda_fp16.h>
#include <stdint.h>

// The sum over the LANES threads of a row, in each of them. The whole block calls this.
__device__ float row_sum(float value) {
    for (int distance = min(LANES, 32) / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(0xffffffff, value, distance);
    }
#if LANES > 32
    __shared__ float warp_sums[ROWS][LANES / 32];
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.y][threadIdx.x / 32] = value;
    __syncthreads();
    value = 0;
    for (int warp = 0; warp < LANES / 32; warp++) value += warp_sums[threadIdx.y][warp];
#endif
    return value;
}

__global__ void rms_norm(half* y, const half* x, const half* weight, float epsilon, int rows, int columns) {
    int64_t row = (int64_t)blockIdx.x * ROWS + threadIdx.y;
    // A thread past the last row has no columns, but still takes part in the sum.
    uint32_t end = row < rows ? columns : 0;
    x += row * columns;
    y += row * columns;

    float squares = 0;
    for (uint32_t column = threadIdx.x; column < end; column += LANES) {
        float value = __half2float(x[column]);
        squares += value * value;
    }
    float scale = rsqrtf(row_sum(squares) / columns + epsilon);
    for (uint32_t column = threadIdx.x; column < end; column += LANES) {
        y[column] = __float2half(__half2float(x[column]) * scale * __half2float(weight[column]));
    }
}

// One thread for each row.
__global__ void rms_norm_plain(half* y, const half* x, const half* weight, float epsilon, int rows, int columns) {
    int64_t row = blockIdx.x, start = row * columns;
    double squares = 0;
    for (int column = 0; column < columns; column++) {
        double value = __half2float(x[start + column]);
        squares += value * value;
    }
    double scale = 1 / sqrt(squares / columns + epsilon);
    for (int column = 0; column < columns; column++) {
        y[start + column] = __double2half(__half2float(x[start + column]) * scale * __half2float(weight[column]));
    }
}
