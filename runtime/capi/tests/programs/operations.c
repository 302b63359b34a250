// Products and the operations on images, against plain loops. Usage: operations PACK [FOLDER FOR SHAPES]
#include <math.h>

#include "harness.h"

static kp_kernels *kernels;

// A batch with every addend. B is shared and transposed, C has gaps, and the other strides are the defaults.
static void gemm_with_everything(void) {
    enum { BATCH = 2, M = 5, N = 6, K = 7, LDC = 9 };
    float a[BATCH * M * K], b[N * K], c[BATCH * M * LDC], bias[N], row_bias[M], residual[M * 8], scale = 2;
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .layout = KP_NT, .m = M, .n = N, .k = K,
                    .alpha = KP_SET(0.25), .beta = KP_SET(-1), .activation = KP_RELU, .ldc = LDC, .ld_residual = 8,
                    .batch = KP_SET(BATCH), .stride_b = KP_SET(0), .stride_residual = KP_SET(0)};
    kp_argument arguments[] = {
        filled("c", ALL(c)), filled("a", ALL(a)), filled("b", ALL(b)), filled("bias", ALL(bias)),
        filled("row_bias", ALL(row_bias)), filled("residual", ALL(residual)), floats("scale_b", &scale, 1),
    };
    for (int row = 0; row < BATCH * M; row++) {
        for (int j = 0; j < N; j++) {
            float sum = bias[j] + row_bias[row % M] + residual[row % M * 8 + j] - c[row * LDC + j];
            for (int l = 0; l < K; l++) sum += 0.5f * a[row * K + l] * b[j * K + l];
            c[row * LDC + j] = sum > 0 ? sum : 0;
        }
    }
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], c));
    REQUIRE(has_shape(&gemm.head, (kp_sizes)KP_SIZES(BATCH, M, N)));
}

// Each matrix follows the one before, gaps and all.
static void gemm_with_default_strides_beside_given_rows(void) {
    enum { BATCH = 2, M = 2, N = 3, K = 4, LDA = 5, LDB = 7 };
    float a[BATCH][K][LDA], b[BATCH][K][LDB], c[BATCH * M * N];
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .layout = KP_TN, .m = M, .n = N, .k = K, .lda = LDA, .ldb = LDB,
                    .batch = KP_SET(BATCH)};
    kp_argument arguments[] = {filled("c", ALL(c)), filled("a", (float *)a, BATCH * K * LDA),
                               filled("b", (float *)b, BATCH * K * LDB)};
    for (int at = 0; at < BATCH * M * N; at++) {
        c[at] = 0;
        for (int l = 0; l < K; l++) c[at] += a[at / N / M][l][at / N % M] * b[at / N / M][l][at % N];
    }
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], c));
}

static void zeros_that_are_set_are_not_defaults(void) {
    float one = 1, seven = 7, zero = 0;
    kp_argument arguments[] = {floats("c", &seven, 1), floats("a", &one, 1), floats("b", &one, 1)};
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .m = 1, .n = 1, .k = 1}, no_batch = gemm, no_alpha = gemm;
    no_batch.batch = (kp_optional_size)KP_SET(0);
    no_alpha.alpha = (kp_optional_factor)KP_SET(0);
    OK(kp_run(kernels, &no_batch.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], &seven));
    OK(kp_run(kernels, &no_alpha.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], &zero));
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], &one));

    kp_argument empty[] = {{"a", NULL, 0, KP_F32, KP_BUFFER}, arguments[2], {"c", NULL, 0, KP_F32, KP_BUFFER}};
    gemm.m = 0;
    OK(kp_run(kernels, &gemm.head, ALL(empty), NULL));
}

static void gemm_from_halves_to_floats(void) {
    const uint16_t one_two_three[] = {0x3c00, 0x4000, 0x4200};
    float bias = 0.5f, expected = 14.5f;
    kp_argument a = {"a", allocate(6), 3, KP_F16, KP_BUFFER}, b = {"b", a.data, 3, KP_F16, KP_BUFFER};
    CUDA(cuMemcpyHtoD((CUdeviceptr)a.data, one_two_three, 6));
    kp_argument arguments[] = {floats("c", &bias, 1), a, b, floats("bias", &bias, 1)};
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F16, .output_dtype = KP_F32, .m = 1, .n = 1, .k = 3,
                    .batch_invariant = 1, .constant_weights = 1, .fast_accumulation = 1};
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], &expected));
}

static void gemm_with_pointers_and_factors_on_the_device(void) {
    float values[] = {1, 2, 3, 4}, factors[] = {10, -1}, expected[] = {1, 2, 20 - 3, 40 - 4};
    kp_argument all = floats("all", ALL(values));
    const float *at = (const float *)all.data, *addresses[] = {at + 1, at, at + 1, at + 1, at + 3, at + 2};
    const char *arrays = (const char *)allocate(sizeof addresses);
    CUDA(cuMemcpyHtoD((CUdeviceptr)arrays, addresses, sizeof addresses));
    kp_argument arguments[] = {{"a", arrays, 2, KP_U64, KP_BUFFER}, {"b", arrays + 16, 2, KP_U64, KP_BUFFER},
                               {"c", arrays + 32, 2, KP_U64, KP_BUFFER}, floats("alpha", factors, 1),
                               floats("beta", factors + 1, 1)};
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .m = 1, .n = 1, .k = 1, .batch = KP_SET(2), .factor_dtype = KP_F32,
                    .pointer_alignment = 4};
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(all, expected));
}

static void gemm_planned_for_misaligned_buffers(void) {
    float a[1 + 4], b[4 * 4], c[4] = {0};
    kp_argument arguments[] = {filled("a", ALL(a)), filled("b", ALL(b)), floats("c", ALL(c)), scratch(KP_WORKSPACE, 0)};
    arguments[0].data = (const float *)arguments[0].data + 1;
    arguments[0].elements = 4;
    for (int i = 0; i < 16; i++) c[i % 4] += a[1 + i / 4] * b[i];
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .m = 1, .n = 4, .k = 4};
    kp_plan *plan;
    OK(kp_plan_create(kernels, &gemm.head, ALL(arguments), &plan));
    REQUIRE(info_of(plan).workspace_bytes == 0 && info_of(plan).pack == 0);
    OK(kp_launch(kernels, plan, ALL(arguments), NULL));
    kp_plan_free(plan);
    REQUIRE(holds(arguments[2], c));
}

static void activates_to(kp_gemm gemm, const float *expected) {
    float one = 1, values[] = {-8, 0, 4, 8}, c[4];
    gemm.head = (kp_problem)KP_GEMM_HEAD;
    gemm.dtype = KP_F32;
    gemm.m = gemm.k = 1;
    gemm.n = 4;
    kp_argument arguments[] = {filled("c", ALL(c)), floats("a", &one, 1), floats("b", ALL(values))};
    OK(kp_run(kernels, &gemm.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], expected));
}

static void activations(void) {
    activates_to((kp_gemm){.activation = KP_RELU6}, (float[]){0, 0, 4, 6});
    activates_to((kp_gemm){.activation = KP_HARD_SWISH}, (float[]){0, 0, 4, 8});
    activates_to((kp_gemm){.activation = KP_CLAMP}, (float[]){-1, 0, 1, 1});
    activates_to((kp_gemm){.activation = KP_CLAMP, .clamp_least = KP_SET(-INFINITY), .clamp_most = KP_SET(0)},
                 (float[]){-8, 0, 0, 0});
    activates_to((kp_gemm){.activation = KP_LEAKY_RELU, .leaky_slope = KP_SET(0.25)}, (float[]){-2, 0, 4, 8});
}

enum { SIDE = 6, CHANNELS = 4, FILTERS = 4, PIXELS = SIDE * SIDE };

// 3x3 with a padding of 1, in NHWC.
static void convolve(const float *input, const float *weight, float *output) {
    for (int at = 0; at < PIXELS * FILTERS; at++) {
        int filter = at % FILTERS, x = at / FILTERS % SIDE, y = at / FILTERS / SIDE;
        output[at] = 0;
        for (int tap = 0; tap < 9 * CHANNELS; tap++) {
            int column = x + tap / CHANNELS % 3 - 1, row = y + tap / CHANNELS / 3 - 1;
            if (column < 0 || column >= SIDE || row < 0 || row >= SIDE) continue;
            const float *pixel = input + (row * SIDE + column) * CHANNELS;
            output[at] += pixel[tap % CHANNELS] * weight[filter * 9 * CHANNELS + tap];
        }
    }
}

static void conv_with_each_kind_of_memory(void) {
    float input[PIXELS * CHANNELS], weight[FILTERS * 9 * CHANNELS], expected[PIXELS * FILTERS];
    kp_argument arguments[5] = {filled("output", ALL(expected)), filled("input", ALL(input)),
                                filled("weight", ALL(weight))};
    convolve(input, weight, expected);
    // This algorithm has tables, which go into the workspace unless they are prepared.
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_F32, .layout = KP_NHWC, .input = KP_SIZES(1, CHANNELS, SIDE, SIDE),
                    .weight = KP_SIZES(FILTERS, CHANNELS, 3, 3), .padding = KP_SIZES(1),
                    .forced = KP_ALGORITHM_PRECOMPUTED};
    OK(kp_run(kernels, &conv.head, arguments, 3, NULL));
    REQUIRE(holds(arguments[0], expected));

    for (conv.prepared = 0; conv.prepared < 2; conv.prepared++) {
        kp_plan *plan;
        OK(kp_plan_create(kernels, &conv.head, NULL, 0, &plan));
        kp_plan_info info = info_of(plan);
        REQUIRE(strstr(info.params, "precomputed") && (conv.prepared ? info.prepared_bytes : info.workspace_bytes) > 0);
        REFUSED(kp_launch(kernels, plan, arguments, 3, NULL), KP_ERROR_BUFFER, "and none was given");
        CUDA(cuMemsetD32((CUdeviceptr)arguments[0].data, 0, COUNT(expected)));
        arguments[3] = scratch(KP_PREPARED, info.prepared_bytes);
        arguments[4] = scratch(KP_WORKSPACE, info.workspace_bytes);
        OK(kp_launch_preparation(kernels, plan, arguments + 2, 2, NULL));
        OK(kp_launch(kernels, plan, ALL(arguments), NULL));
        REQUIRE(holds(arguments[0], expected));
        kp_plan_free(plan);
    }
}

// Upsampled and padded, the input is 0 1 1 2 2 3 3 0. The taps are at 0 and 3, at 2 and 5, and at 4 and 7.
static void conv_into_a_slice(void) {
    float input[] = {1, 2, 3}, weight[] = {1, 10}, bias = -50, output[] = {7, 7, 7, 7, 7, 7};
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_F32, .layout = KP_NCHW, .input = KP_SIZES(1, 1, 3),
                    .weight = KP_SIZES(1, 1, 2), .stride = KP_SIZES(2), .padding = KP_SIZES(1), .dilation = KP_SIZES(3),
                    .upsample = KP_SIZES(2), .alpha = KP_SET(3), .activation = KP_RELU, .first_output_channel = 1,
                    .output_channels = 2, .workspace_limit = KP_SET(0)};
    kp_argument arguments[] = {floats("output", ALL(output)), floats("input", ALL(input)),
                               floats("weight", ALL(weight)), floats("bias", &bias, 1)};
    REQUIRE(has_shape(&conv.head, (kp_sizes)KP_SIZES(1, 2, 3)));
    OK(kp_run(kernels, &conv.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){7, 7, 7, 10, 43, 0}));
}

static void conv_with_padding_at_the_end_only(void) {
    float input[] = {1, 2, 3}, weight[] = {1, 10}, output[3];
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_F32, .layout = KP_NCHW, .input = KP_SIZES(1, 1, 3),
                    .weight = KP_SIZES(1, 1, 2), .padding_end = KP_SIZES(1), .activation = KP_CLAMP,
                    .clamp_least = KP_SET(4), .clamp_most = KP_SET(30)};
    kp_argument arguments[] = {filled("output", ALL(output)), floats("input", ALL(input)),
                               floats("weight", ALL(weight))};
    OK(kp_run(kernels, &conv.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){21, 30, 4}));
}

// Each of two channels is a group with one filter. Of each output, the first pixel is cut off and a last one added.
static void transposed_conv(void) {
    float input[] = {1, 2, 3, -4}, weight[] = {1, 10, 2, 20}, output[8];
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_F32, .layout = KP_NCHW, .input = KP_SIZES(1, 2, 2),
                    .weight = KP_SIZES(2, 1, 2), .stride = KP_SIZES(2), .padding = KP_SIZES(1),
                    .padding_end = KP_SIZES(0), .transposed = 1, .groups = 2, .output_padding = KP_SIZES(1),
                    .activation = KP_LEAKY_RELU, .leaky_slope = KP_SET(0.5)};
    kp_argument arguments[] = {filled("output", ALL(output)), floats("input", ALL(input)),
                               floats("weight", ALL(weight))};
    REQUIRE(has_shape(&conv.head, (kp_sizes)KP_SIZES(1, 2, 4)));
    OK(kp_run(kernels, &conv.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){10, 2, 20, 0, 60, -4, -40, 0}));
}

static void conv_with_a_scale_for_each_filter(void) {
    int8_t values[] = {2, 3, 4}, found[3];
    float scales[] = {1, -2, 100};
    kp_argument weight = {"weight", allocate(3), 3, KP_S8, KP_BUFFER};
    CUDA(cuMemcpyHtoD((CUdeviceptr)weight.data, values, 3));
    kp_argument arguments[] = {{"output", allocate(3), 3, KP_S8, KP_BUFFER}, weight,
                               {"input", weight.data, 1, KP_S8, KP_BUFFER}, floats("scale_b", ALL(scales))};
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_S8, .output_dtype = KP_S8, .layout = KP_NHWC, .input = KP_SIZES(1, 1, 1),
                    .weight = KP_SIZES(3, 1, 1), .filter_scales = 1};
    OK(kp_run(kernels, &conv.head, ALL(arguments), NULL));
    download(found, arguments[0], 3);
    REQUIRE(memcmp(found, (int8_t[]){4, -12, 127}, 3) == 0);
}

static void pools_to(kp_pool pool, const float *expected, size_t count) {
    float input[] = {2, 8, 4, 6, 0}, output[5];
    pool.head = (kp_problem)KP_POOL_HEAD;
    pool.dtype = KP_F32;
    pool.layout = KP_NCHW;
    pool.input = (kp_sizes)KP_SIZES(1, 1, 5);
    kp_argument arguments[] = {filled("output", output, count), floats("input", ALL(input))};
    REQUIRE(has_shape(&pool.head, (kp_sizes)KP_SIZES(1, 1, count)));
    OK(kp_run(kernels, &pool.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], expected));
}

static void poolings(void) {
    pools_to((kp_pool){.reduction = KP_MAX}, (float[]){8}, 1);
    pools_to((kp_pool){.reduction = KP_MAX, .window = KP_SIZES(2), .ceil_mode = 1}, (float[]){8, 6, 0}, 3);
    pools_to((kp_pool){.reduction = KP_MAX, .window = KP_SIZES(2), .stride = KP_SIZES(1), .dilation = KP_SIZES(2)},
             (float[]){4, 8, 4}, 3);
    kp_pool padded = {.reduction = KP_AVERAGE, .window = KP_SIZES(2), .padding = KP_SIZES(1)};
    pools_to(padded, (float[]){1, 6, 3}, 3);
    padded.exclude_padding = 1;
    pools_to(padded, (float[]){2, 6, 3}, 3);
    pools_to((kp_pool){.reduction = KP_AVERAGE, .window = KP_SIZES(2), .padding_end = KP_SIZES(1)},
             (float[]){5, 5, 0}, 3);
    pools_to((kp_pool){.reduction = KP_MAX, .adaptive = KP_SIZES(3)}, (float[]){8, 8, 6}, 3);
}

static void transform_to_bytes(void) {
    int8_t found[6];
    kp_transform transform = {KP_TRANSFORM_HEAD, .dtype = KP_F32, .layout = KP_NCHW, .input = KP_SIZES(1, 2, 3),
                              .output_dtype = KP_S8, .output_layout = KP_NHWC, .scale = KP_SET(2)};
    kp_argument arguments[] = {{"output", allocate(6), 6, KP_S8, KP_BUFFER},
                               floats("input", (float[]){1, 2, 3, 4, 5, 100}, 6)};
    REQUIRE(has_shape(&transform.head, transform.input));
    OK(kp_run(kernels, &transform.head, ALL(arguments), NULL));
    download(found, arguments[0], 6);
    REQUIRE(memcmp(found, (int8_t[]){2, 8, 4, 10, 6, 127}, 6) == 0);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2 || argc == 3);
    use_gpu(0);
    kernels = bind_file(argv[1]);
    OK(kp_record_start(kernels));
    gemm_with_everything();
    gemm_with_default_strides_beside_given_rows();
    zeros_that_are_set_are_not_defaults();
    gemm_from_halves_to_floats();
    gemm_with_pointers_and_factors_on_the_device();
    gemm_planned_for_misaligned_buffers();
    activations();
    conv_with_each_kind_of_memory();
    conv_into_a_slice();
    conv_with_padding_at_the_end_only();
    transposed_conv();
    conv_with_a_scale_for_each_filter();
    poolings();
    transform_to_bytes();
    if (argc == 3) OK(kp_record_save(kernels, argv[2]));
    kp_kernels_free(kernels);
    return 0;
}
