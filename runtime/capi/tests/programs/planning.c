// The fields that show only in what is planned. Usage: planning AMPERE_PACK, on an A100.
#include "harness.h"

static kp_kernels *kernels;

// The plan lasts until the program ends, and so does the text of its parameters.
static kp_plan_info planned(const kp_problem *problem, const kp_argument *arguments, size_t count) {
    kp_plan *plan;
    OK(kp_plan_create(kernels, problem, arguments, count, &plan));
    return info_of(plan);
}

// One tile with so long a sum is split, unless there is no room for the parts.
static void the_workspace_is_limited(void) {
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F16, .layout = KP_NT, .m = 64, .n = 64, .k = 16384};
    kp_argument none = scratch(KP_WORKSPACE, 0);
    REQUIRE(planned(&gemm.head, NULL, 0).workspace_bytes > 0);
    REQUIRE(planned(&gemm.head, &none, 1).workspace_bytes == 0);
    gemm.workspace_limit = (kp_optional_size)KP_SET(0);
    REQUIRE(planned(&gemm.head, NULL, 0).workspace_bytes == 0);
}

// The manual's. Attention splits its keys, and the rotary embedding needs no workspace.
static void a_step_of_decoding_is_planned(void) {
    kp_rope rope = {KP_ROPE_HEAD, .dtype = KP_BF16, .batch = KP_SET(4), .tokens = 1, .heads = 32, .dim = 128,
                    .positions = 4096, .kv_heads = 8, .capacity = 4096};
    kp_attention attention = {KP_ATTENTION_HEAD, .dtype = KP_BF16, .batch = KP_SET(4), .queries = 1, .keys = 4096,
                              .heads = 32, .kv_heads = 8, .dim = 128};
    REQUIRE(planned(&rope.head, NULL, 0).workspace_bytes == 0);
    REQUIRE(planned(&attention.head, NULL, 0).workspace_bytes > 0);
}

static void batch_invariance_gives_every_m_one_kernel(void) {
    for (kp_bool is_invariant = 0; is_invariant < 2; is_invariant++) {
        kp_gemm few = {KP_GEMM_HEAD, .dtype = KP_F16, .m = 1, .n = 4096, .k = 4096, .batch_invariant = is_invariant};
        kp_gemm many = few;
        many.m = 4096;
        kp_bool is_same = strcmp(planned(&few.head, NULL, 0).params, planned(&many.head, NULL, 0).params) == 0;
        REQUIRE(is_same == is_invariant);
    }
}

static void winograd_in_halves_needs_permission_and_room(void) {
    kp_plan *plan;
    kp_conv conv = {KP_CONV_HEAD, .dtype = KP_F16, .layout = KP_NHWC, .input = KP_SIZES(1, 64, 8, 8),
                    .weight = KP_SIZES(64, 64, 3, 3),
                    .forbidden = KP_ALGORITHM_IMPLICIT | KP_ALGORITHM_PRECOMPUTED | KP_ALGORITHM_DIRECT};
    REFUSED(kp_plan_create(kernels, &conv.head, NULL, 0, &plan), KP_ERROR_NO_KERNEL, "no configuration");
    conv.permitted = KP_ALGORITHM_WINOGRAD;
    REQUIRE(strstr(planned(&conv.head, NULL, 0).params, "winograd") != NULL);
    conv.workspace_limit = (kp_optional_size)KP_SET(0);
    REFUSED(kp_plan_create(kernels, &conv.head, NULL, 0, &plan), KP_ERROR_NO_KERNEL, "no configuration");
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    use_gpu(0);
    kernels = bind_file(argv[1]);
    the_workspace_is_limited();
    a_step_of_decoding_is_planned();
    batch_invariance_gives_every_m_one_kernel();
    winograd_in_halves_needs_permission_and_room();
    return 0;
}
