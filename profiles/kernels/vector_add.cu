// sum = a + b

// WIDTH floats that are loaded and stored by one instruction.
template <int WIDTH>
struct alignas(4 * WIDTH) Vector {
    float values[WIDTH];
};

// Each thread adds WIDTH neighbours. The last may have fewer, and takes them one by one.
template <int WIDTH>
__global__ void vector_add(float* sum, const float* a, const float* b, long long n) {
    long long first = (blockIdx.x * (long long)blockDim.x + threadIdx.x) * WIDTH;
    if (first + WIDTH <= n) {
        Vector<WIDTH> left = *(const Vector<WIDTH>*)(a + first);
        Vector<WIDTH> right = *(const Vector<WIDTH>*)(b + first);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) left.values[i] += right.values[i];
        *(Vector<WIDTH>*)(sum + first) = left;
    } else {
#pragma unroll
        for (int i = 0; i < WIDTH - 1; i++) {
            if (first + i < n) sum[first + i] = a[first + i] + b[first + i];
        }
    }
}

__global__ void vector_add_plain(float* sum, const float* a, const float* b, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
