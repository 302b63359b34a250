/* A program that was written for cuBLAS, and knows nothing of kernelpack. It exits with 1 on a wrong result.
 * With -DNVIDIA_HEADERS it takes the prototypes from NVIDIA's headers, so that those judge ours. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef NVIDIA_HEADERS
#include <cublas_v2.h>
#include <cuda.h>
#else
typedef void *cublasHandle_t, *CUstream, *CUgraph, *CUgraphExec;
typedef unsigned long long CUdeviceptr;
int cuMemAlloc_v2(CUdeviceptr *, size_t);
int cuMemcpyHtoD_v2(CUdeviceptr, const void *, size_t);
int cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
int cuStreamCreate(CUstream *, unsigned);
int cuStreamSynchronize(CUstream);
int cuStreamBeginCapture_v2(CUstream, int);
int cuStreamEndCapture(CUstream, CUgraph *);
int cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long);
int cuGraphLaunch(CUgraphExec, CUstream);
int cublasCreate_v2(cublasHandle_t *);
int cublasGetProperty(int, int *);
int cublasSetStream_v2(cublasHandle_t, CUstream);
int cublasSetPointerMode_v2(cublasHandle_t, int);
int cublasSasum_v2(cublasHandle_t, int, const float *, int, float *);
int cublasSgemm_v2(cublasHandle_t, int, int, int, int, int, const float *, const float *, int, const float *, int,
                   const float *, float *, int);
int cublasSgemmBatched(cublasHandle_t, int, int, int, int, int, const float *, const float *const *, int,
                       const float *const *, int, const float *, float *const *, int, int);
int cublasStrsmBatched(cublasHandle_t, int, int, int, int, int, int, const float *, const float *const *, int,
                       float *const *, int, int);
#endif

enum { M = 24, N = 16, K = 1000 };

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))
#define CHECK(call) REQUIRE((call) == 0)

static float a[M * K], b[K * N], c[M * N], product[M * N];

static void *upload(const void *bytes, size_t count) {
    CUdeviceptr address;
    CHECK(cuMemAlloc_v2(&address, count));
    CHECK(cuMemcpyHtoD_v2(address, bytes, count));
    return (void *)address;
}

static int is_product_times(float factor, const float *on_device) {
    CHECK(cuMemcpyDtoH_v2(c, (CUdeviceptr)on_device, sizeof c));
    for (int i = 0; i < M * N; i++)
        if (c[i] != factor * product[i]) return 0;
    return 1;
}

int main(void) {
    float one = 1, zero = 0, magnitudes = 0, sum = 0;
    for (int i = 0; i < M * K; i++) a[i] = (float)(i * 7 % 5 - 2), magnitudes += (float)abs(i * 7 % 5 - 2);
    for (int i = 0; i < K * N; i++) b[i] = (float)(i * 3 % 7 - 3);
    for (int i = 0; i < M * N; i++)
        for (int l = 0; l < K; l++) product[i] += a[l * M + i % M] * b[i / M * K + l];

    /* No context is current, and the driver has not been started. */
    cublasHandle_t handle;
    int major;
    CHECK(cublasCreate_v2(&handle));
    CHECK(cublasGetProperty(0, &major));
    float *x = upload(a, sizeof a), *w = upload(b, sizeof b), *y = upload(c, sizeof c);
    for (int call = 0; call < 3; call++) CHECK(cublasSgemm_v2(handle, 0, 0, M, N, K, &one, x, M, w, K, &zero, y, M));
    REQUIRE(is_product_times(1, y));
    CHECK(cublasSasum_v2(handle, M * K, x, 1, &sum));
    REQUIRE(sum == magnitudes);

    /* A graph, with alpha, beta and arrays of pointers on the device. */
    const float *const *xs = upload(&x, sizeof x), *const *ws = upload(&w, sizeof w);
    float *const *ys = upload(&y, sizeof y), *factors = upload((float[]){2, 1}, 2 * sizeof(float));
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamCreate(&stream, 0));
    CHECK(cublasSetStream_v2(handle, stream));
    CHECK(cublasSetPointerMode_v2(handle, 1));
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(cublasSgemmBatched(handle, 0, 0, M, N, K / 2, factors, xs, M, ws, K, factors + 1, ys, M, 1));
    CHECK(cublasSgemm_v2(handle, 0, 0, M, N, K / 2, factors, x + M * K / 2, M, w + K / 2, K, factors + 1, y, M));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int replay = 0; replay < 2; replay++) CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuStreamSynchronize(stream));
    REQUIRE(is_product_times(5, y));

    for (int call = 0; call < 2; call++) REQUIRE(cublasStrsmBatched(handle, 0, 0, 0, 0, M, N, factors, xs, M, ys, M, 1) == 15);
    /* Like many programs, it ends without destroying its handle. */
    printf("right on cuBLAS %d\n", major);
    return 0;
}
