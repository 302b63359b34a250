// What the test programs share. Each exits with 1 at the first thing that is wrong, on a GPU or on the stand-in.
// The data are small whole numbers, so results are exact in any order of summation.
#ifndef HARNESS_H
#define HARNESS_H

#include <cuda.h>
#include <kernelpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ALL(array) (array), COUNT(array)

#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define CUDA(call) REQUIRE((call) == CUDA_SUCCESS)
#define OK(call) REQUIRE((call) == KP_OK)
// The call fails with this status, and its message has these words.
#define REFUSED(call, status, words) REQUIRE((call) == (status) && strstr(kp_last_error(), words))

static inline void require(int holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: failed: %s\nThe last error: %s\n", file, line, what, kp_last_error());
        exit(1);
    }
}

static inline CUcontext use_gpu(int ordinal) {
    CUdevice device;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, ordinal));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    return context;
}

static inline kp_kernels *bind_file(const char *path) {
    kp_pack *pack;
    kp_kernels *kernels;
    OK(kp_pack_open(path, &pack));
    OK(kp_bind(&pack, 1, NULL, &kernels));
    kp_pack_free(pack);
    return kernels;
}

// The memory lasts until the program ends.
static inline void *allocate(size_t bytes) {
    CUdeviceptr address = 0;
    if (bytes > 0) CUDA(cuMemAlloc(&address, bytes));
    return (void *)address;
}

static inline kp_argument scratch(kp_role role, size_t bytes) {
    kp_argument argument = {NULL, allocate(bytes), bytes, 0, role};
    return argument;
}

static inline kp_argument floats(const char *name, const float *values, size_t count) {
    kp_argument argument = {name, allocate(count * sizeof(float)), count, KP_F32, KP_BUFFER};
    CUDA(cuMemcpyHtoD((CUdeviceptr)argument.data, values, count * sizeof(float)));
    // The copy may still be under way, and not every stream waits for it.
    CUDA(cuStreamSynchronize(NULL));
    return argument;
}

// Fills `values` with whole numbers from -3 to 3, and uploads them.
static inline kp_argument filled(const char *name, float *values, size_t count) {
    uint32_t state = (uint32_t)count + (uint32_t)name[0];
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525u + 1013904223u;
        values[i] = (float)((state >> 16) % 7) - 3;
    }
    return floats(name, values, count);
}

static inline void download(void *to, kp_argument from, size_t bytes) {
    CUDA(cuCtxSynchronize());
    CUDA(cuMemcpyDtoH(to, (CUdeviceptr)from.data, bytes));
}

// Whether a buffer of floats has these values.
static inline int holds(kp_argument buffer, const float *expected) {
    float *found = (float *)malloc(buffer.elements * sizeof(float));
    size_t right = 0;
    download(found, buffer, buffer.elements * sizeof(float));
    while (right < buffer.elements && found[right] == expected[right]) right++;
    if (right < buffer.elements) fprintf(stderr, "element %zu is %g, not %g\n", right, found[right], expected[right]);
    free(found);
    return right == buffer.elements;
}

static inline int has_shape(const kp_problem *problem, kp_sizes expected) {
    kp_sizes shape;
    OK(kp_output_shape(problem, &shape));
    return memcmp(&shape, &expected, sizeof shape) == 0;
}

static inline kp_plan_info info_of(const kp_plan *plan) {
    kp_plan_info info;
    info.size = sizeof info;
    OK(kp_plan_get_info(plan, &info));
    return info;
}

#endif
