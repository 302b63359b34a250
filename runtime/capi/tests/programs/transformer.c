// Attention, the row operations and the gated product, on values whose results are plain to see.
// Usage: transformer PACK
#include <math.h>

#include "harness.h"

static kp_kernels *kernels;

#define FLOATS(name, ...) floats(name, ALL(((float[]){__VA_ARGS__})))
#define INDICES(name, ...) indices(name, ALL(((int32_t[]){__VA_ARGS__})))
// After the call, its first argument has these values.
#define GIVES(problem, arguments, ...)                                  \
    do {                                                                \
        OK(kp_run(kernels, &(problem).head, ALL(arguments), NULL));     \
        REQUIRE(is_near((arguments)[0], ALL(((float[]){__VA_ARGS__})))); \
    } while (0)

static kp_argument indices(const char *name, const int32_t *values, size_t count) {
    kp_argument argument = floats(name, (const float *)values, count);
    argument.dtype = KP_S32;
    return argument;
}

static kp_argument nines(const char *name, size_t count) {
    float values[16];
    for (size_t i = 0; i < count; i++) values[i] = 9;
    return floats(name, values, count);
}

// Roots, exponentials and quotients are not exact.
static int is_near(kp_argument buffer, const float *expected, size_t count) {
    float found[16];
    size_t right = 0;
    REQUIRE(count == buffer.elements);
    download(found, buffer, count * sizeof(float));
    while (right < count && fabsf(found[right] - expected[right]) <= 1e-5f * fabsf(expected[right]) + 1e-6f) right++;
    if (right < count) fprintf(stderr, "element %zu is %g, not %g\n", right, found[right], expected[right]);
    return right == count;
}

// With a scale of 0, each query gives the mean of the values that it sees.
static void attention_sees_the_right_keys(void) {
    const kp_attention plain = {KP_ATTENTION_HEAD, .dtype = KP_F32, .queries = 2, .keys = 4, .heads = 1,
                                .dim = 1, .scale = KP_SET(0)};
    kp_argument arguments[] = {nines("output", 2), nines("q", 2), FLOATS("k", 1, 2, 3, 4), FLOATS("v", 2, 4, 12, 22)};
    kp_attention attention = plain;
    GIVES(attention, arguments, 10, 10);
    attention.causal = 1;
    GIVES(attention, arguments, 6, 10);
    attention.window = 2;
    GIVES(attention, arguments, 8, 17);
    attention.causal_from_start = 1;
    REFUSED(kp_run(kernels, &attention.head, ALL(arguments), NULL), KP_ERROR_ARGUMENT, "sets both `causal` and");
    attention.causal = 0;
    GIVES(attention, arguments, 2, 3);

    // Scores of 900 and more are all capped to 1.
    attention = plain;
    attention.scale = (kp_optional_factor)KP_SET(100);
    GIVES(attention, arguments, 22, 22);
    attention.softcap = (kp_optional_factor)KP_SET(1);
    GIVES(attention, arguments, 10, 10);

    attention = plain;
    attention.mask = (kp_sizes)KP_SIZES(1, 1, 2, 4);
    attention.mask_strides = (kp_sizes)KP_SIZES(0, 0, 1);
    kp_argument masked[] = {arguments[0], arguments[1], arguments[2], arguments[3],
                            FLOATS("mask", -INFINITY, 0, -INFINITY, 0, -INFINITY)};
    GIVES(attention, masked, 13, 7);
    attention.mask.count = 2;
    REFUSED(kp_run(kernels, &attention.head, ALL(masked), NULL), KP_ERROR_ARGUMENT, "`mask` has 2 sizes");
    attention = plain;
    attention.kv_heads = 3;
    REFUSED(kp_run(kernels, &attention.head, ALL(arguments), NULL), KP_ERROR_PROBLEM, "key heads is 3");
}

// Each token of a fused buffer has two queries, a key and a value. A query's sign picks the first key or the second.
static void attention_with_strides(void) {
    kp_argument q = FLOATS("q", 50, -50, 1, 3, -50, -50, -1, 5), k = q, v = q;
    k.name = "k", k.data = (const float *)q.data + 2, k.elements -= 2;
    v.name = "v", v.data = (const float *)q.data + 3, v.elements -= 3;
    kp_attention attention = {KP_ATTENTION_HEAD, .dtype = KP_F32, .heads_first = 1, .queries = 2, .keys = 2,
                              .heads = 2, .kv_heads = 1, .dim = 1, .q_strides = KP_SIZES(0, 4, 1),
                              .k_strides = KP_SIZES(0, 4, 0), .v_strides = KP_SIZES(0, 4, 0)};
    kp_argument arguments[] = {nines("output", 5), q, k, v};
    attention.output_strides = (kp_sizes)KP_SIZES(0, 3, 1);
    GIVES(attention, arguments, 3, 5, 9, 5, 5);

    attention.output_strides.count = 0;
    attention.causal = 1;
    arguments[0] = nines("output", 4);
    GIVES(attention, arguments, 3, 5, 3, 5);
}

static void attention_on_sequences_of_different_lengths(void) {
    kp_attention packed = {KP_ATTENTION_HEAD, .dtype = KP_F32, .batch = KP_SET(2), .queries = 2, .keys = 3, .heads = 1,
                           .dim = 1, .packed_queries = KP_SET(3), .packed_keys = KP_SET(4)}, paged = packed;
    kp_argument arguments[] = {nines("output", 3), nines("q", 3), nines("k", 4), FLOATS("v", 2, 4, 12, 22),
                               INDICES("query_offsets", 0, 1, 3), INDICES("key_offsets", 0, 3, 4)};
    REQUIRE(has_shape(&packed.head, (kp_sizes)KP_SIZES(3, 1, 1)));
    GIVES(packed, arguments, 6, 22, 22);

    paged.packed_keys = (kp_optional_size){0, 0};
    paged.pages = paged.page_size = 2;
    kp_argument cached[] = {arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                            INDICES("page_table", 1, 0, 0, 1), INDICES("kv_lengths", 3, 2)};
    GIVES(paged, cached, 12, 3, 3);
    paged.pages = 0;
    REFUSED(kp_run(kernels, &paged.head, ALL(cached), NULL), KP_ERROR_ARGUMENT, "needs both `pages` and `page_size`");
}

static void attention_plans_within_its_limit(void) {
    kp_attention decode = {KP_ATTENTION_HEAD, .dtype = KP_F16, .queries = 1, .keys = 16384, .heads = 32,
                           .kv_heads = 8, .dim = 128};
    for (decode.workspace_limit.is_set = 0; decode.workspace_limit.is_set < 2; decode.workspace_limit.is_set++) {
        kp_plan *plan;
        OK(kp_plan_create(kernels, &decode.head, NULL, 0, &plan));
        REQUIRE((info_of(plan).workspace_bytes == 0) == decode.workspace_limit.is_set);
        kp_plan_free(plan);
    }
}

static void norms(void) {
    kp_norm norm = {KP_NORM_HEAD, .dtype = KP_F32, .normalization = KP_LAYER_NORM, .rows = 2, .columns = 2,
                    .ld_input = 3};
    kp_argument plain[] = {nines("output", 4), FLOATS("input", 0, 8, 9, 9, -1), FLOATS("weight", 1, 2)};
    GIVES(norm, plain, -1, 2, 1, -2);

    // The sums are 1 7 and 5 -5, whose mean squares are 25.
    norm.normalization = KP_RMS_NORM;
    norm.epsilon = (kp_optional_factor)KP_SET(75);
    norm.ld_output = 3, norm.ld_residual = 4;
    kp_argument residual = FLOATS("residual", 1, -1, 9, 9, -4, -4), sum = residual;
    sum.name = "sum";
    kp_argument all[] = {nines("output", 5), plain[1], plain[2], FLOATS("bias", 1, 0), residual, sum};
    GIVES(norm, all, 1.1f, 1.4f, 9, 1.5f, -1);
    REQUIRE(holds(sum, (float[]){1, 7, 9, 9, 5, -5}));
}

static void softmax_and_arg_max(void) {
    kp_softmax softmax = {KP_SOFTMAX_HEAD, .dtype = KP_F32, .rows = 2, .columns = 2, .ld_input = 3, .ld_output = 4};
    kp_argument arguments[] = {nines("output", 6), FLOATS("input", 3, 3, 9, -INFINITY, 1)};
    GIVES(softmax, arguments, 0.5f, 0.5f, 9, 9, 0, 1);
    softmax.reserved = 1;
    REFUSED(kp_run(kernels, &softmax.head, ALL(arguments), NULL), KP_ERROR_UNRECOGNIZED, "kp_softmax sets `reserved`");

    int32_t found[2];
    kp_arg_max arg_max = {KP_ARG_MAX_HEAD, .dtype = KP_F32, .rows = 2, .columns = 2, .ld_input = 3,
                          .workspace_limit = KP_SET(0)};
    arguments[0] = INDICES("output", 9, 9);
    REQUIRE(has_shape(&arg_max.head, (kp_sizes)KP_SIZES(2)));
    OK(kp_run(kernels, &arg_max.head, ALL(arguments), NULL));
    download(found, arguments[0], sizeof found);
    REQUIRE(found[0] == 0 && found[1] == 1);
}

// Far from zero, SiLU and GELU are ReLU.
static void gates(void) {
    kp_gate gate = {KP_GATE_HEAD, .dtype = KP_F32, .activation = KP_SILU, .rows = 2, .columns = 1, .halves = 1};
    kp_argument halves[] = {nines("output", 2), FLOATS("input", 30, 2, -30, 3)};
    GIVES(gate, halves, 60, 0);
    gate.halves = 0, gate.ld_input = 2, gate.ld_output = 3;
    kp_argument apart[] = {nines("output", 4), halves[1], FLOATS("up", -1, 9, 4)};
    GIVES(gate, apart, -30, 9, 9, 0);

    // Two products, whose weights follow each other.
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32, .layout = KP_NT, .m = 1, .n = 1, .k = 2, .activation = KP_RELU,
                    .ldc = 2, .batch = KP_SET(2), .gated = 1};
    kp_argument arguments[] = {nines("c", 3), FLOATS("a", 1, 2, 1, 1), FLOATS("b", 1, 1, -3, 0, 2, 2, 5, 1),
                               FLOATS("bias", 1, 2)};
    GIVES(gemm, arguments, -4, 9, 40);
    gemm.layout = KP_NN;
    REFUSED(kp_run(kernels, &gemm.head, ALL(arguments), NULL), KP_ERROR_PROBLEM, "layout is NT");
}

static void embedding(void) {
    kp_embedding lookup = {KP_EMBEDDING_HEAD, .dtype = KP_F32, .ids = 3, .entries = 2, .columns = 2, .ld_table = 3};
    kp_argument arguments[] = {nines("output", 6), FLOATS("table", 1, 2, 9, 3, 4), INDICES("ids", 1, 2, 0)};
    REQUIRE(has_shape(&lookup.head, (kp_sizes)KP_SIZES(3, 2)));
    GIVES(lookup, arguments, 3, 4, 0, 0, 1, 2);
}

// Position 1 is a quarter turn.
static void ropes(void) {
    kp_rope rope = {KP_ROPE_HEAD, .dtype = KP_F32, .tokens = 1, .heads = 1, .dim = 4, .positions = 2};
    kp_argument plain[] = {nines("output", 4), FLOATS("input", 1, 2, 3, 4), FLOATS("cos", 1, 1, 0, 0),
                           FLOATS("sin", 0, 0, 1, 1), INDICES("positions", 1)};
    GIVES(rope, plain, -3, -4, 1, 2);
    rope.interleaved = 1;
    GIVES(rope, plain, -2, 1, -4, 3);

    kp_rope wide = rope;
    wide.wide_tables = 1;
    kp_argument tables[] = {plain[0], plain[1], FLOATS("cos", 9, 9, 9, 9, 0, 1, 1, 0),
                            FLOATS("sin", 9, 9, 9, 9, 1, 0, 0, 1), plain[4]};
    GIVES(wide, tables, -2, 2, 3, 3);

    rope.tokens = rope.dim = rope.capacity = 2;
    rope.kv_heads = 1;
    kp_argument cached[] = {nines("output", 4), FLOATS("input", 1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4),
                            FLOATS("cos", 1, 0), FLOATS("sin", 0, 1), INDICES("positions", 1, 0),
                            nines("key_cache", 4), nines("value_cache", 4)};
    GIVES(rope, cached, -2, 1, 7, 8);
    REQUIRE(holds(cached[5], (float[]){1, 2, -4, 3}) && holds(cached[6], (float[]){3, 4, 5, 6}));

    rope.pages = 2;
    REFUSED(kp_run(kernels, &rope.head, ALL(cached), NULL), KP_ERROR_ARGUMENT, "`page_size`");
    rope.page_size = 1;
    kp_argument paged[] = {cached[0], cached[1], cached[2], cached[3], cached[4], cached[5], cached[6],
                           INDICES("page_table", 1, 0)};
    GIVES(rope, paged, -2, 1, 7, 8);
    REQUIRE(holds(paged[5], (float[]){-4, 3, 1, 2}) && holds(paged[6], (float[]){5, 6, 3, 4}));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    use_gpu(0);
    kernels = bind_file(argv[1]);
    attention_sees_the_right_keys();
    attention_with_strides();
    attention_on_sequences_of_different_lengths();
    attention_plans_within_its_limit();
    norms();
    softmax_and_arg_max();
    gates();
    embedding();
    ropes();
    kp_kernels_free(kernels);
    return 0;
}
