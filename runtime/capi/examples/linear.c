// A linear layer with a bias and a ReLU, in C. Usage: linear PACK
#include <cuda.h>
#include <kernelpack.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kp_status status) {
    if (status != KP_OK) {
        fprintf(stderr, "error: %s\n", kp_last_error());
        exit(1);
    }
}

static void check_cuda(CUresult result) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "error: the driver returned %d\n", (int)result);
        exit(1);
    }
}

static float *upload(const float *values, size_t count) {
    CUdeviceptr address;
    check_cuda(cuMemAlloc(&address, count * sizeof *values));
    check_cuda(cuMemcpyHtoD(address, values, count * sizeof *values));
    return (float *)address;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: linear PACK\n");
        return 2;
    }
    // With CUDA's runtime, this is cudaSetDevice(0).
    CUdevice device;
    CUcontext context;
    check_cuda(cuInit(0));
    check_cuda(cuDeviceGet(&device, 0));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxSetCurrent(context));
    CUstream stream = NULL;

    float result[4] = {0};
    float *x = upload((float[]){1, 2, 3, 4, 5, 6}, 6), *weights = upload((float[]){1, 1, 1, 1, 0, -1}, 6);
    float *bias = upload((float[]){10, 1}, 2), *y = upload(result, 4);

    kp_pack *pack;
    kp_kernels *kernels;
    check(kp_pack_open(argv[1], &pack));
    check(kp_bind(&pack, 1, NULL, &kernels));
    kp_pack_free(pack);

    kp_gemm layer = {KP_GEMM_HEAD, .dtype = KP_F32, .layout = KP_NT, .m = 2, .n = 2, .k = 3, .activation = KP_RELU};
    kp_argument arguments[] = {
        {"a", x, 6, KP_F32, KP_BUFFER},
        {"b", weights, 6, KP_F32, KP_BUFFER},
        {"bias", bias, 2, KP_F32, KP_BUFFER},
        {"c", y, 4, KP_F32, KP_BUFFER},
    };
    check(kp_run(kernels, &layer.head, arguments, 4, stream));

    check_cuda(cuMemcpyDtoH(result, (CUdeviceptr)y, sizeof result));
    printf("%g %g\n%g %g\n", result[0], result[1], result[2], result[3]);
    kp_kernels_free(kernels);
    check_cuda(cuDevicePrimaryCtxRelease(device));
    return result[0] == 16 && result[1] == 0 && result[2] == 25 && result[3] == 0 ? 0 : 1;
}
