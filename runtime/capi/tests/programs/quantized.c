// Products with quantised weights, with scales and with groups, on values whose results are plain to see.
// Usage: quantized PACK
#include "harness.h"

enum { N = 8, K = 64, F16_ONE = 0x3c00, F16_TWO = 0x4000 };

static kp_kernels *kernels;

#define FLOATS(name, ...) floats(name, ALL(((float[]){__VA_ARGS__})))
#define UPLOAD(name, dtype, array) upload(name, dtype, array, COUNT(array), sizeof *(array))

static kp_argument upload(const char *name, kp_dtype dtype, const void *values, size_t count, size_t width) {
    kp_argument argument = floats(name, (const float *)values, count * width / sizeof(float));
    argument.elements = count;
    argument.dtype = dtype;
    return argument;
}

static kp_argument halves(const char *name, size_t count, uint16_t bits) {
    uint16_t values[4 * N * K];
    for (size_t i = 0; i < count; i++) values[i] = bits;
    return upload(name, KP_F16, values, count, sizeof *values);
}

static kp_argument arranged(kp_weights weights) {
    size_t count;
    OK(kp_weights_words(&weights, &count));
    uint32_t *words = (uint32_t *)malloc(count * sizeof *words);
    OK(kp_arrange_weights(&weights, words, count));
    kp_argument b = upload("b", KP_U32, words, count, sizeof *words);
    free(words);
    return b;
}

// A row of ones times the weights, which is the sum of each of their rows.
static int rows_add_up_to(kp_weights weights, const float *sums) {
    kp_gemm layer = {KP_GEMM_HEAD, .dtype = KP_F16, .layout = KP_NT, .m = 1, .n = weights.n, .k = weights.k,
                     .weight_format = weights.format, .group_size = weights.group_size};
    layer.output_dtype = KP_F32;
    kp_argument arguments[] = {FLOATS("c", 9, 9, 9, 9, 9, 9, 9, 9), halves("a", K, F16_ONE), arranged(weights)};
    OK(kp_run(kernels, &layer.head, ALL(arguments), NULL));
    return holds(arguments[0], sums);
}

// Each block has a scale of 2, and its row's number as every level. The zero point is 8.
static void a_gguf_tensor_is_taken_as_the_file_has_it(void) {
    uint8_t tensor[N * K / 32 * 18];
    for (size_t i = 0; i < sizeof tensor; i++) tensor[i] = i % 18 < 2 ? i % 18 * 0x40 : i / 36 * 0x11;
    size_t n = N, k = K, tensor_bytes = sizeof tensor;
    kp_weights weights = {sizeof weights, KP_WEIGHTS_Q4_0, .n = n, .k = k, .data = tensor, .data_bytes = tensor_bytes};
    REQUIRE(rows_add_up_to(weights, (float[]){-1024, -896, -768, -640, -512, -384, -256, -128}));

    uint32_t words[256];
    size_t count;
    REFUSED(kp_arrange_weights(&weights, ALL(words)), KP_ERROR_BUFFER, "`count` is 256, but the weights take 144");
    weights.data_bytes -= 18;
    REFUSED(kp_arrange_weights(&weights, words, 144), KP_ERROR_PROBLEM, "270 bytes, but [8, 64] in q4_0");
    weights.group_size = 128;
    REFUSED(kp_weights_words(&weights, &count), KP_ERROR_PROBLEM, "q4_0 has blocks of 32, and no groups of 128");
    weights.group_size = 0;
    weights.format = KP_WEIGHTS_Q4_K;
    REFUSED(kp_weights_words(&weights, &count), KP_ERROR_PROBLEM, "256");
    weights.format = 0;
    REFUSED(kp_weights_words(&weights, &count), KP_ERROR_ARGUMENT, "`format` is not set");
}

// Every level of a row is its number, every stored zero point is 1, and the two groups' scales are 1 and 2.
static void integers_are_taken_in_every_packing(void) {
    const float above_1[] = {-96, 0, 96, 192, 288, 384, 480, 576}, above_2[] = {-192, -96, 0, 96, 192, 288, 384, 480};
    uint8_t values[N * K], zeros[N * 2];
    float scales[N * 2];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = i / K;
    for (size_t i = 0; i < COUNT(zeros); i++) zeros[i] = 1, scales[i] = 1 + i % 2;
    kp_weights plain = {sizeof plain, KP_WEIGHTS_U4, .n = N, .k = K, .group_size = 32, .data = values,
                        .data_bytes = sizeof values, .zeros = zeros, .zeros_bytes = sizeof zeros, .scales = scales,
                        .scales_bytes = sizeof scales};
    REQUIRE(rows_add_up_to(plain, above_1));
    plain.format = KP_WEIGHTS_U8;
    REQUIRE(rows_add_up_to(plain, above_1));

    uint32_t qweight[K], qzeros[2] = {0x11111111, 0x11111111}, words[160];
    uint16_t half_scales[2 * N];
    int32_t g_idx[K];
    for (size_t i = 0; i < K; i++) qweight[i] = i % N * 0x11111111, g_idx[i] = i / 32;
    for (size_t i = 0; i < COUNT(half_scales); i++) half_scales[i] = i < N ? F16_ONE : F16_TWO;
    kp_weights packed = {sizeof packed, KP_WEIGHTS_U4, .n = N, .k = K, .group_size = 32, .packing = KP_PACKING_GPTQ,
                         .data = qweight, .data_bytes = sizeof qweight, .zeros = qzeros, .zeros_bytes = sizeof qzeros,
                         .scales = half_scales, .scales_bytes = sizeof half_scales, .scales_dtype = KP_F16,
                         .g_idx = g_idx};
    REQUIRE(rows_add_up_to(packed, above_2));
    packed.packing = KP_PACKING_GPTQ_V2;
    REQUIRE(rows_add_up_to(packed, above_1));
    g_idx[0] = 1;
    REFUSED(kp_arrange_weights(&packed, ALL(words)), KP_ERROR_PROBLEM, "`g_idx` reorders the inputs");

    packed.packing = KP_PACKING_AWQ;
    REFUSED(kp_arrange_weights(&packed, ALL(words)), KP_ERROR_ARGUMENT, "only GPTQ's weights have a `g_idx`");
    packed.g_idx = NULL;
    for (size_t i = 0; i < K; i++) qweight[i] = 0x75316420;
    REQUIRE(rows_add_up_to(packed, above_1));
    packed.scales_bytes /= 2;
    REFUSED(kp_arrange_weights(&packed, ALL(words)), KP_ERROR_PROBLEM, "`scales` has 8 values, but must be [2, 8]");
}

static void rows_are_quantised_and_multiplied_with_their_scales(void) {
    const int8_t weights[] = {1, 0, 0, 0, 1, 1, 1, 1};
    kp_quantize quantize = {KP_QUANTIZE_HEAD, .dtype = KP_F32, .output_dtype = KP_S8, .rows = 2, .columns = 4};
    kp_argument rows[] = {UPLOAD("output", KP_S8, weights), FLOATS("scales", 9, 9),
                          FLOATS("input", 127, 1, 2, 3, -254, 2, 4, 6)};
    OK(kp_run(kernels, &quantize.head, ALL(rows), NULL));
    REQUIRE(holds(rows[1], (float[]){1, 2}));

    kp_gemm layer = {KP_GEMM_HEAD, .dtype = KP_S8, .layout = KP_NT, .m = 2, .n = 2, .k = 4, .output_dtype = KP_F32,
                     .scales_a = KP_SCALES_ROWS, .scales_b = KP_SCALES_ROWS};
    kp_argument arguments[] = {FLOATS("c", 9, 9, 9, 9), rows[0], rows[1], UPLOAD("b", KP_S8, weights),
                               FLOATS("scale_b", 1, 10)};
    arguments[1].name = "a";
    arguments[2].name = "scale_a";
    OK(kp_run(kernels, &layer.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){127, 1330, -254, -2420}));
    arguments[4].elements = 1;
    REFUSED(kp_run(kernels, &layer.head, ALL(arguments), NULL), KP_ERROR_BUFFER, "the array of B's scales holds 1");
}

// The second expert is empty, and no expert has the last row.
static void each_group_has_its_own_weights_and_bias(void) {
    const int32_t offsets[] = {0, 1, 1, 3};
    uint16_t experts[3 * K];
    for (size_t i = 0; i < COUNT(experts); i++) experts[i] = i < K ? F16_ONE : F16_TWO;
    kp_gemm layer = {KP_GEMM_HEAD, .dtype = KP_F16, .layout = KP_NT, .m = 4, .n = 1, .k = K, .output_dtype = KP_F32,
                     .groups = 3};
    kp_argument arguments[] = {FLOATS("c", 9, 9, 9, 9), halves("a", 4 * K, F16_ONE), UPLOAD("b", KP_F16, experts),
                               FLOATS("bias", 1, 2, 3), UPLOAD("offsets", KP_S32, offsets)};
    OK(kp_run(kernels, &layer.head, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){65, 131, 131, 9}));
    layer.layout = KP_NN;
    REFUSED(kp_run(kernels, &layer.head, ALL(arguments), NULL), KP_ERROR_PROBLEM, "layout is NT");
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    use_gpu(0);
    kernels = bind_file(argv[1]);
    a_gguf_tensor_is_taken_as_the_file_has_it();
    integers_are_taken_in_every_packing();
    rows_are_quantised_and_multiplied_with_their_scales();
    each_group_has_its_own_weights_and_bias();
    kp_kernels_free(kernels);
    return 0;
}
