// Correlates an image with a square of weights. Pixels outside the image count as zero.
//
// `radius` is compiled in, so the loops unroll and each weight is an operand straight from constant memory.

constexpr int SIDE = 2 * radius + 1;

__constant__ float weights[SIDE * SIDE];

__device__ float pixel(const float* image, long long y, long long x, int height, int width) {
    return 0 <= y && y < height && 0 <= x && x < width ? image[y * width + x] : 0.0f;
}

// A block stages its tile and the rim around it. Each thread then computes PIXELS pixels, one below the other.
__global__ void filter(float* filtered, const float* image, int height, int width) {
    constexpr int TILE_Y = BLOCK_Y * PIXELS;
    __shared__ float tile[TILE_Y + 2 * radius][BLOCK_X + 2 * radius];
    long long top = (long long)blockIdx.y * TILE_Y, left = (long long)blockIdx.x * BLOCK_X;
    for (int y = threadIdx.y; y < TILE_Y + 2 * radius; y += BLOCK_Y) {
        for (int x = threadIdx.x; x < BLOCK_X + 2 * radius; x += BLOCK_X) {
            tile[y][x] = pixel(image, top + y - radius, left + x - radius, height, width);
        }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
        int y = threadIdx.y * PIXELS + i, x = threadIdx.x;
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < SIDE * SIDE; tap++) sum += weights[tap] * tile[y + tap / SIDE][x + tap % SIDE];
        if (top + y < height && left + x < width) filtered[(top + y) * width + left + x] = sum;
    }
}

__global__ void filter_plain(float* filtered, const float* image, int height, int width) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x, y = index / width, x = index % width;
    if (y >= height) return;
    float sum = 0;
    for (int tap = 0; tap < SIDE * SIDE; tap++) {
        sum += weights[tap] * pixel(image, y + tap / SIDE - radius, x + tap % SIDE - radius, height, width);
    }
    filtered[index] = sum;
}
