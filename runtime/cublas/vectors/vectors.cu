// What cuBLAS's functions on vectors need beyond a matrix product.

constexpr int THREADS = 256;

// The sum of the block's values, in a fixed order. Only thread 0 gets it.
template <typename T> __device__ T block_sum(T value) {
    __shared__ T sums[THREADS];
    sums[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] = value += sums[threadIdx.x + half];
    }
    return value;
}

// Each block leaves the sum of the magnitudes in its share of `x`.
template <typename T> __global__ void asum(T* sums, const T* x, long long n, long long step) {
    T sum = 0;
    for (long long i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) sum += fabs(x[i * step]);
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <typename T> __global__ void asum_plain(T* result, const T* x, long long n, long long step) {
    double sum = 0;
    for (long long i = 0; i < n; i++) sum += x[i * step] < 0 ? -x[i * step] : x[i * step];
    *result = sum;
}

// Copies `n` elements of so many words, the last one first.
__global__ void reverse(unsigned* y, const unsigned* x, long long n, long long words, long long step_y, long long step_x) {
    long long i = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (i >= n) return;
    for (long long word = 0; word < words; word++) y[i * step_y * words + word] = x[(n - 1 - i) * step_x * words + word];
}

__global__ void reverse_plain(unsigned* y, const unsigned* x, long long n, long long words, long long step_y, long long step_x) {
    const unsigned* from = x + blockIdx.x * step_x * words;
    unsigned* to = y + (n - 1 - blockIdx.x) * step_y * words;
    for (long long word = 0; word < words; word++) to[word] = from[word];
}
