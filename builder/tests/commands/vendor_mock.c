// As much of cuBLASLt and cuDNN as `kernelpack bench` calls, in f32 and on the host, with the meaning that their
// manuals give each argument. It reaches the stand-in's memory through the driver that is already loaded.
// cuDNN's graph interface is in vendor_mock_graph.c.

#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 15, WORKSPACE_BYTES = 4096, MOST_FLOATS = 1 << 16 };

typedef struct { int64_t type, rows, columns, leading, attribute[9]; } Lt;
typedef struct { int type, rank, extent[5], stride[5], padding[3], mode; } Dnn;
typedef struct { uint64_t algorithm[8]; size_t workspace; int state; float waves; int reserved[4]; } Heuristic;

static float x[MOST_FLOATS], w[MOST_FLOATS], y[MOST_FLOATS], bias[MOST_FLOATS];

static int copy(const char *function, void *to, const void *from, int64_t floats) {
    int (*call)(void *, const void *, size_t) = dlsym(dlopen("libcuda.so", RTLD_NOW), function);
    return floats > MOST_FLOATS || call(to, from, floats * sizeof(float));
}
#define FETCH(...) copy("cuMemcpyDtoH_v2", __VA_ARGS__)
#define STORE(...) copy("cuMemcpyHtoD_v2", __VA_ARGS__)
#define CREATE(name, Type) int name(Type **made) { return !(*made = calloc(1, sizeof(Type))); }
#define DESTROY(name) int name(void *made) { return free(made), 0; }
#define SET(name) int name(Lt *of, int key, const void *value, size_t bytes) { return !memcpy(&of->attribute[key], value, bytes); }

size_t cublasLtGetVersion(void) { return 120901; }
CREATE(cublasLtCreate, Lt) DESTROY(cublasLtDestroy)
CREATE(cublasLtMatmulDescCreate, Lt) DESTROY(cublasLtMatmulDescDestroy) SET(cublasLtMatmulDescSetAttribute)
CREATE(cublasLtMatmulPreferenceCreate, Lt) DESTROY(cublasLtMatmulPreferenceDestroy) SET(cublasLtMatmulPreferenceSetAttribute)
DESTROY(cublasLtMatrixLayoutDestroy) SET(cublasLtMatrixLayoutSetAttribute)

int cublasLtMatrixLayoutCreate(Lt **made, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    cublasLtCreate(made);
    **made = (Lt){type, rows, columns, leading, {[5] = 1}};
    return leading < (int64_t)rows;
}

// The first algorithm turns out not to run.
int cublasLtMatmulAlgoGetHeuristic(Lt *handle, Lt *operation, Lt *a, Lt *b, Lt *c, Lt *d, Lt *preference, int most,
                                   Heuristic *found, int *count) {
    for (*count = 0; *count < 3; ++*count) found[*count] = (Heuristic){{*count}, *count == 2 ? WORKSPACE_BYTES : 0};
    return a->type == 0 ? 0 : NOT_SUPPORTED;
}

static int64_t floats(const Lt *of) { return of->attribute[6] * (of->attribute[5] - 1) + of->leading * of->columns; }

static int64_t place(const Lt *of, int batch, int row, int column, int is_transposed) {
    return batch * of->attribute[6] + (is_transposed ? column + row * of->leading : row + column * of->leading);
}

static double gelu_tanh(double value) { return value / 2 * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * pow(value, 3)))); }

int cublasLtMatmul(Lt *handle, Lt *operation, const float *alpha, void *a_data, Lt *a, void *b_data, Lt *b,
                   const float *beta, void *c_data, Lt *c, void *d_data, Lt *d, const uint64_t *algorithm,
                   void *workspace, size_t workspace_bytes, void *stream) {
    int turn_a = operation->attribute[3], turn_b = operation->attribute[4], k = turn_a ? a->rows : a->columns;
    int epilogue = operation->attribute[7], has_relu = epilogue & 2, has_bias = epilogue & 4, has_gelu = epilogue & 32;
    if (*algorithm == 0 || !epilogue || (turn_b ? b->columns : b->rows) != k) return NOT_SUPPORTED;
    if (*algorithm == 2 && (workspace_bytes < WORKSPACE_BYTES || STORE(workspace, y, WORKSPACE_BYTES / 4))) return 7;
    if (getenv("MOCK_REFUSES")) return NOT_SUPPORTED;
    if (FETCH(x, a_data, floats(a)) || FETCH(w, b_data, floats(b)) || (*beta && FETCH(y, c_data, floats(c)))) return 13;
    if (has_bias && FETCH(bias, (void *)operation->attribute[8], d->rows)) return 13;
    for (int batch = 0; batch < d->attribute[5]; batch++)
        for (int i = 0; i < d->rows; i++)
            for (int j = 0; j < d->columns; j++) {
                double sum = 0;
                for (int l = 0; l < k; l++) sum += x[place(a, batch, i, l, turn_a)] * w[place(b, batch, l, j, turn_b)];
                sum = *alpha * sum + (*beta ? *beta * y[place(c, batch, i, j, 0)] : 0) + (has_bias ? bias[i] : 0);
                sum = has_relu ? fmax(sum, 0) : has_gelu ? gelu_tanh(sum) : sum;
                y[place(d, batch, i, j, 0)] = sum + (getenv("MOCK_IS_WRONG") != NULL);
            }
    return STORE(d_data, y, floats(d));
}

size_t cudnnGetVersion(void) { return 91002; }
size_t cudnnGetCudartVersion(void) { return 12090; }
DESTROY(cudnnDestroy)

// It asks the loader for other libraries by their names alone: here, for those in MOCK_OPENS.
int cudnnCreate(Dnn **made) {
    char *names = strdup(getenv("MOCK_OPENS") ? getenv("MOCK_OPENS") : "");
    for (char *name = strtok(names, " "); name; name = strtok(NULL, " "))
        if (!dlopen(name, RTLD_LAZY)) return 1008;
    return !(*made = calloc(1, sizeof(Dnn)));
}

CREATE(cudnnCreateTensorDescriptor, Dnn) DESTROY(cudnnDestroyTensorDescriptor)
CREATE(cudnnCreatePoolingDescriptor, Dnn) DESTROY(cudnnDestroyPoolingDescriptor)
int cudnnSetStream(Dnn *handle, void *stream) { return !stream; }

int cudnnSetTensorNdDescriptor(Dnn *of, int type, int rank, const int *extent, const int *stride) {
    *of = (Dnn){type, rank};
    for (int axis = 0; axis < rank; axis++) of->extent[axis] = extent[axis], of->stride[axis] = stride[axis];
    return rank < 4;
}

int cudnnSetPoolingNdDescriptor(Dnn *of, int mode, int nan, int rank, const int *window, const int *padding,
                                const int *stride) {
    *of = (Dnn){.rank = rank + 2, .extent = {1, 1}, .mode = mode};
    for (int axis = 0; axis < rank; axis++)
        of->extent[axis + 2] = window[axis], of->padding[axis] = padding[axis], of->stride[axis] = stride[axis];
    return 0;
}

static int count(const Dnn *of, int first_axis) { return first_axis == of->rank ? 1 : of->extent[first_axis] * count(of, first_axis + 1); }

// The coordinates of the element with this number, in row-major order.
static void unravel(const Dnn *of, int number, int *at) {
    for (int axis = of->rank - 1; axis >= 0; axis--) at[axis] = number % of->extent[axis], number /= of->extent[axis];
}

static int offset(const Dnn *of, const int *at) {
    int sum = 0;
    for (int axis = 0; axis < of->rank; axis++) {
        if (at[axis] < 0 || at[axis] >= of->extent[axis]) return -1;
        sum += at[axis] * of->stride[axis];
    }
    return sum;
}

int cudnnPoolingForward(Dnn *handle, Dnn *pooling, const float *alpha, Dnn *input, void *x_data, const float *beta,
                        Dnn *output, void *y_data) {
    if (*alpha != 1 || *beta != 0 || pooling->mode > 1) return 3;
    if (FETCH(x, x_data, count(input, 0))) return 8;
    for (int number = 0; number < count(output, 0); number++) {
        int to[5], tap[5], from[5], is_max = pooling->mode == 0;
        double result = is_max ? -INFINITY : 0;
        unravel(output, number, to);
        for (int term = 0; term < count(pooling, 0); term++) {
            unravel(pooling, term, tap);
            from[0] = to[0], from[1] = to[1];
            for (int axis = 0; axis < input->rank - 2; axis++)
                from[axis + 2] = to[axis + 2] * pooling->stride[axis] + tap[axis + 2] - pooling->padding[axis];
            if (offset(input, from) < 0) continue;
            double value = x[offset(input, from)];
            result = is_max ? fmax(result, value) : result + value / count(pooling, 0);
        }
        y[offset(output, to)] = result;
    }
    return STORE(y_data, y, count(output, 0));
}
