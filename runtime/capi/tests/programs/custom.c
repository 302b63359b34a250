// Users' operations, from two packs. Usage: custom tests/examples/custom.kpack tests/examples/kernels.kpack
#include "harness.h"

static kp_kernels *kernels;

static kp_pack *open_from_memory(const char *path) {
    static char bytes[1 << 20];
    kp_pack *pack;
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    OK(kp_pack_from_memory(bytes, fread(bytes, 1, sizeof bytes, file), &pack));
    fclose(file);
    // The pack has its own copy.
    memset(bytes, 0, sizeof bytes);
    return pack;
}

static void scalars_are_read_in_each_launch(void) {
    kp_argument x = floats("x", (float[]){1, 2, 3}, 3), y = floats("y", (float[]){10, 10, 10}, 3);

    float a = 2;
    kp_custom axpy = {KP_CUSTOM_HEAD, .name = "axpy", .sizes = KP_SIZES(3)};
    kp_argument arguments[] = {x, y, {"a", &a, 1, KP_F32, KP_SCALAR}};
    OK(kp_run(kernels, &axpy.head, arguments, 3, NULL));
    REQUIRE(holds(y, (float[]){12, 14, 16}));

    kp_plan *plan;
    OK(kp_prepare(kernels, &axpy.head));
    OK(kp_plan_create(kernels, &axpy.head, ALL(arguments), &plan));
    REQUIRE(info_of(plan).pack == 1 && strstr(info_of(plan).params, "THREADS="));
    a = -1;
    OK(kp_launch_preparation(kernels, plan, ALL(arguments), NULL));
    OK(kp_launch(kernels, plan, ALL(arguments), NULL));
    REQUIRE(holds(y, (float[]){11, 12, 13}));
    kp_plan_free(plan);
}

static void a_plan_follows_the_alignments(void) {
    kp_custom add = {KP_CUSTOM_HEAD, .name = "vector_add", .sizes = KP_SIZES(1 << 22)};
    kp_argument misaligned = {"b", (const float *)allocate(8) + 1, 1, KP_F32, KP_BUFFER};
    kp_plan *plan;
    OK(kp_plan_create(kernels, &add.head, &misaligned, 1, &plan));
    REQUIRE(strstr(info_of(plan).params, "WIDTH=1") != NULL);
    kp_plan_free(plan);
}

static void constants(void) {
    float laplacian[] = {0, 1, 0, 1, -4, 1, 0, 1, 0}, image[] = {1, 2, 3, 4, 5, 6};
    kp_custom filter = {KP_CUSTOM_HEAD, .name = "filter", .sizes = KP_SIZES(2, 3, 1)};
    kp_argument arguments[] = {floats("filtered", ALL(image)), floats("image", ALL(image))};
    const kp_problem *like = &filter.head;
    REFUSED(kp_run(kernels, like, ALL(arguments), NULL), KP_ERROR_ARGUMENT, "`weights`, which has not been set");
    REFUSED(kp_set_constant(kernels, like, "weights", laplacian, 8, KP_F32, NULL), KP_ERROR_ARGUMENT, "not 8 of f32");
    REFUSED(kp_set_constant(kernels, like, "w", ALL(laplacian), KP_F32, NULL), KP_ERROR_ARGUMENT, "no constant `w`");
    REFUSED(kp_set_constant(kernels, like, "weights", NULL, 9, KP_F32, NULL), KP_ERROR_ARGUMENT, "`values` is a null");
    REFUSED(kp_set_constant(kernels, like, "weights", image, SIZE_MAX, KP_F32, NULL), KP_ERROR_ARGUMENT, "cannot have");
    OK(kp_set_constant(kernels, like, "weights", ALL(laplacian), KP_F32, NULL));
    OK(kp_run(kernels, like, ALL(arguments), NULL));
    REQUIRE(holds(arguments[0], (float[]){2, 1, -4, -10, -8, -16}));

    filter.sizes.values[2] = 7;
    REFUSED(kp_prepare(kernels, like), KP_ERROR_NO_KERNEL, "not radius=7");
}

static void mistakes(void) {
    float a = 1, values[3];
    kp_custom axpy = {KP_CUSTOM_HEAD, .name = "axpy", .sizes = KP_SIZES(3)};
    kp_argument x = filled("x", ALL(values)), y = filled("y", ALL(values));
#define THIRD(...) kp_run(kernels, &axpy.head, (kp_argument[]){x, y, {__VA_ARGS__}}, 3, NULL)
    REFUSED(THIRD("b", &a, 1, KP_F32, KP_SCALAR), KP_ERROR_ARGUMENT, "no argument `b`, only y, x, a");
    REFUSED(THIRD("a", &a, 1, KP_S32, KP_SCALAR), KP_ERROR_ARGUMENT, "a scalar f32 for `a`");
    REFUSED(THIRD("a", x.data, 1, KP_F32, KP_BUFFER), KP_ERROR_ARGUMENT, "a scalar f32 for `a`");
    REFUSED(THIRD("a", NULL, 1, KP_F32, KP_SCALAR), KP_ERROR_BUFFER, "`a` is a null pointer");
    REFUSED(THIRD("x", x.data, 3, KP_F32, KP_BUFFER), KP_ERROR_ARGUMENT, "`x` is given twice");
    REFUSED(THIRD(NULL, NULL, 0, 0, KP_WORKSPACE), KP_ERROR_ARGUMENT, "needs `a`");
    REFUSED(THIRD(NULL, NULL, 0, 0, KP_PREPARED), KP_ERROR_ARGUMENT, "no argument `KP_PREPARED`");
    x.elements = 2;
    REFUSED(THIRD("a", &a, 1, KP_F32, KP_SCALAR), KP_ERROR_BUFFER, "x holds 2 elements");
    REQUIRE(holds(y, values));

    REFUSED(kp_output_shape(&axpy.head, &axpy.sizes), KP_ERROR_ARGUMENT, "a user's operation");
    axpy.sizes.count = 2;
    REFUSED(kp_prepare(kernels, &axpy.head), KP_ERROR_ARGUMENT, "1 sizes, not 2");
    axpy.name = "saxpy";
    REFUSED(kp_prepare(kernels, &axpy.head), KP_ERROR_NO_KERNEL, "no operation named `saxpy`");
    axpy.name = "\xff";
    REFUSED(kp_prepare(kernels, &axpy.head), KP_ERROR_ARGUMENT, "not UTF-8");
    axpy.name = NULL;
    REFUSED(kp_prepare(kernels, &axpy.head), KP_ERROR_ARGUMENT, "`name` is a null pointer");
    kp_gemm gemm = {KP_GEMM_HEAD, .dtype = KP_F32};
    REFUSED(kp_set_constant(kernels, &gemm.head, "a", &a, 1, KP_F32, NULL), KP_ERROR_ARGUMENT, "no kp_custom");
    REFUSED(kp_prepare(kernels, &gemm.head), KP_ERROR_NO_KERNEL, "no table for gemm/f32/NN");
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    use_gpu(0);
    kp_pack *packs[] = {open_from_memory(argv[1]), open_from_memory(argv[2])};
    OK(kp_bind(ALL(packs), NULL, &kernels));
    kp_pack_free(packs[0]);
    kp_pack_free(packs[1]);
    scalars_are_read_in_each_launch();
    a_plan_follows_the_alignments();
    constants();
    mistakes();
    kp_kernels_free(kernels);
    return 0;
}
