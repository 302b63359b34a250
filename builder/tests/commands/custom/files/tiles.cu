// y = factor * x, where x is a tensor map: a parameter of its own, or a member of a struct.
struct alignas(64) Map { char bytes[128]; };
struct Scaling { short unused; double factor; };
struct Whole { char tag; Map x; float* y; Scaling scaling; int rows; };

__device__ void scale(const Map* x, float* y, float factor, int rows) {
    __shared__ alignas(128) float tile[ROWS][32];
    __shared__ unsigned long long arrived;
    unsigned barrier = __cvta_generic_to_shared(&arrived), first = blockIdx.x * ROWS, done = 0;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "n"(sizeof tile) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(unsigned(__cvta_generic_to_shared(tile))), "l"(x), "r"(0), "r"(first), "r"(barrier) : "memory");
    }
    __syncthreads();
    while (!done) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    }
    for (int row = 0; row < ROWS && first + row < rows; row++) {
        y[(first + row) * 32 + threadIdx.x] = factor * tile[row][threadIdx.x];
    }
}

__global__ void alone(const __grid_constant__ Map x, float* y, double factor, int rows) { scale(&x, y, factor, rows); }

__global__ void within(const __grid_constant__ Whole whole) {
    scale(&whole.x, whole.y, whole.scaling.factor + (whole.tag - 7), whole.rows);
}

__global__ void plain(const float* x, float* y, double factor, int rows) {
    y[blockIdx.x * 32 + threadIdx.x] = factor * x[blockIdx.x * 32 + threadIdx.x];
}
