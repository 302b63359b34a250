// `check_pointers`, on the driver of mocks/locations.c. Usage: pointers tests/examples/kernels.kpack
#include "harness.h"

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    use_gpu(0);
    kp_pack *pack;
    kp_kernels *kernels;
    kp_bind_options options = {.size = sizeof options, .check_pointers = 1};
    OK(kp_pack_open(argv[1], &pack));
    OK(kp_bind(&pack, 1, &options, &kernels));

    float host = 1;
    void *here = (void *)(1 << 20), *elsewhere = (void *)(2 << 20), *pinned = (void *)(3 << 20);
    kp_custom axpy = {KP_CUSTOM_HEAD, .name = "axpy", .sizes = KP_SIZES(1)};
#define AXPY(x, a) \
    kp_run(kernels, &axpy.head, (kp_argument[]){{"y", here, 1, KP_F32, KP_BUFFER}, {"x", x, 1, KP_F32, KP_BUFFER}, \
                                                {"a", a, 1, KP_F32, KP_SCALAR}}, 3, NULL)
    OK(AXPY(pinned, &host));
    REFUSED(AXPY(&host, &host), KP_ERROR_BUFFER, "`x` is in pageable host memory");
    REFUSED(AXPY(elsewhere, &host), KP_ERROR_BUFFER, "`x` is on GPU 1, not on GPU 0");
    REFUSED(AXPY(pinned, here), KP_ERROR_BUFFER, "`a` is on GPU 0, but a scalar is read by the host");

    kp_plan *plan;
    kp_argument scalar = {"a", here, 1, KP_F32, KP_SCALAR};
    REFUSED(kp_plan_create(kernels, &axpy.head, &scalar, 1, &plan), KP_ERROR_BUFFER, "`a` is on GPU 0");
    return 0;
}
