// A convolution that finds edges, and a pooling of them, in C++. Usage: edges PACK
#include <cuda.h>

#include <iostream>
#include <kernelpack.hpp>

namespace kp = kernelpack;

static void check_cuda(CUresult result) {
    if (result != CUDA_SUCCESS) throw std::runtime_error("the driver returned " + std::to_string(result));
}

// With CUDA's runtime, this is cudaSetDevice(0).
static void use_first_gpu() {
    CUdevice device;
    CUcontext context;
    check_cuda(cuInit(0));
    check_cuda(cuDeviceGet(&device, 0));
    check_cuda(cuDevicePrimaryCtxRetain(&context, device));
    check_cuda(cuCtxSetCurrent(context));
}

// The memory lasts until the program ends.
static float *upload(const std::vector<float> &values) {
    CUdeviceptr address;
    check_cuda(cuMemAlloc(&address, values.size() * sizeof(float)));
    check_cuda(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(float)));
    return reinterpret_cast<float *>(address);
}

static std::vector<float> find_edges(const char *path, CUstream stream) {
    float *image = upload({0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0});
    float *laplacian = upload({0, 1, 0, 1, -4, 1, 0, 1, 0});
    float *edges = upload(std::vector<float>(16)), *strongest = upload(std::vector<float>(4));

    kp::Kernels kernels({kp::Pack(path)});

    auto conv = kp::conv(KP_F32, KP_NCHW, {1, 1, 4, 4}, {1, 1, 3, 3});
    conv.padding = kp::sizes({1});
    conv.alpha = KP_SET(-1.0);
    conv.forbidden = KP_ALGORITHM_WINOGRAD;
    kernels.run(conv, {kp::buffer("input", image, 16), kp::buffer("weight", laplacian, 9),
                       kp::buffer("output", edges, 16)}, stream);

    auto pool = kp::pool(KP_MAX, KP_F32, KP_NCHW, kp::output_shape(conv));
    pool.window = kp::sizes({2});
    kp::Plan plan = kernels.plan(pool);
    kernels.launch(plan, {kp::buffer("input", edges, 16), kp::buffer("output", strongest, 4)}, stream);

    std::vector<float> result(4);
    check_cuda(cuMemcpyDtoH(result.data(), reinterpret_cast<CUdeviceptr>(strongest), 4 * sizeof(float)));
    return result;
}

int main(int argc, char **argv) try {
    if (argc != 2) {
        std::cerr << "usage: edges PACK\n";
        return 2;
    }
    use_first_gpu();
    std::vector<float> result = find_edges(argv[1], nullptr);
    // Adding 0 turns -0 into 0.
    for (float &value : result) value += 0.0f;
    std::cout << result[0] << ' ' << result[1] << '\n' << result[2] << ' ' << result[3] << '\n';
    return result == std::vector<float>{4, 0, 0, 8} ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
