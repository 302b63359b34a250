// The references of the kernels in matmul.py and attention.py.
#include <cuda_fp16.h>

// A thread for each element of C.
__global__ void matmul(const half* a, const half* b, half* c, int m, int n, int k) {
    long long row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= n) return;
    float sum = 0;
    for (long long i = 0; i < k; i++) sum += float(a[row * k + i]) * float(b[i * n + column]);
    c[row * n + column] = sum;
}

// A warp for each query. Each lane has every 32nd of its channels.
template <int HEAD_DIM>
__global__ void attention(const half* q, const half* k, const half* v, half* o, float scale) {
    long long first = 1LL * blockIdx.y * gridDim.x * HEAD_DIM + threadIdx.x, own = first + blockIdx.x * HEAD_DIM;
    float sums[HEAD_DIM / 32] = {}, total = 0;
    for (long long key = first; key <= own; key += HEAD_DIM) {
        float score = 0;
        for (int i = 0; i < HEAD_DIM; i += 32) score += float(q[own + i]) * float(k[key + i]);
        for (int lane = 16; lane > 0; lane /= 2) score += __shfl_xor_sync(~0u, score, lane);
        float weight = expf(score * scale);
        total += weight;
        for (int i = 0; i < HEAD_DIM; i += 32) sums[i / 32] += weight * float(v[key + i]);
    }
    for (int i = 0; i < HEAD_DIM; i += 32) o[own + i] = sums[i / 32] / total;
}
