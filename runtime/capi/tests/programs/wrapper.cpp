// What kernelpack.hpp adds, beyond the example.
// Usage: wrapper PACK tests/examples/custom.kpack tests/examples/kernels.kpack
#include <array>
#include <fstream>
#include <kernelpack.hpp>

#include "harness.h"

namespace kp = kernelpack;

static_assert(!std::is_copy_constructible_v<kp::Kernels> && std::is_nothrow_move_constructible_v<kp::Kernels>);
static_assert(!std::is_copy_constructible_v<kp::Plan> && std::is_nothrow_move_assignable_v<kp::Plan>);

template <class Call> static bool throws(kp_status status, const char *words, Call call) {
    try {
        call();
    } catch (const kp::Error &error) {
        return error.status() == status && strstr(error.what(), words);
    }
    return false;
}

static kp::Pack from_memory(const char *path) {
    std::ifstream file(path, std::ios::binary);
    std::string bytes(std::istreambuf_iterator<char>(file), {});
    return {bytes.data(), bytes.size()};
}

static void built_in(const kp::Kernels &kernels) {
    const float values[] = {1, 2}, square[] = {5}, doubled[] = {2, 4}, scaled[] = {5, 10};
    std::array arguments{floats("a", values, 2), floats("b", values, 2), floats("c", values, 1)};
    kernels.prepare(kp::gemm(KP_F32, 0, 0, 0, KP_NT));
    kernels.run(kp::gemm(KP_F32, 1, 1, 2, KP_NT), arguments, nullptr);
    REQUIRE(holds(arguments[2], square));

    kp_argument input = floats("input", values, 2), output = floats("output", values, 2);
    auto transform = kp::transform(KP_F32, KP_NCHW, {1, 1, 2});
    transform.scale = KP_SET(2.0);
    kernels.run(transform, std::vector{input, output}, nullptr);
    REQUIRE(holds(output, doubled));

    auto conv = kp::conv(KP_F32, KP_NHWC, {1, 1, 2}, {1, 1, 1});
    conv.prepared = true;
    conv.forced = KP_ALGORITHM_PRECOMPUTED;
    kp::Plan plan = kernels.plan(conv);
    kp_plan_info info = plan.info();
    kp_argument weight = floats("weight", square, 1);
    kp_argument data = kp::prepared(allocate(info.prepared_bytes), info.prepared_bytes);
    kp_argument workspace = kp::workspace(allocate(info.workspace_bytes), info.workspace_bytes);
    kernels.launch_preparation(plan, {weight, data}, nullptr);
    kernels.launch(plan, {input, weight, output, data, workspace}, nullptr);
    REQUIRE(holds(output, scaled));

    const float spread[] = {5, 0, 10};
    auto up = kp::conv_transpose(KP_F32, KP_NCHW, {1, 1, 2}, {1, 1, 1});
    up.stride = kp::sizes({2});
    kp_argument larger = floats("output", std::array{7.0f, 7.0f, 7.0f}.data(), 3);
    kernels.run(up, {input, weight, larger}, nullptr);
    REQUIRE(holds(larger, spread));
}

static void transformer_problems() {
    using Shape = std::vector<std::size_t>;
    auto gated = kp::gated_gemm(KP_SILU, KP_F16, 2, 3, 4);
    REQUIRE(gated.gated && gated.activation == KP_SILU && gated.layout == KP_NT && gated.k == 4);
    auto attention = kp::attention(KP_F16, 2, 3, 4, 5, 6);
    REQUIRE(kp::output_shape(attention) == Shape({2, 3, 5, 6}) && attention.keys == 4);
    auto norm = kp::norm(KP_LAYER_NORM, KP_F16, 2, 3);
    REQUIRE(kp::output_shape(norm) == Shape({2, 3}) && norm.normalization == KP_LAYER_NORM && norm.dtype == KP_F16);
    auto gate = kp::gate(KP_GELU, KP_F16, 2, 3);
    REQUIRE(kp::output_shape(gate) == Shape({2, 3}) && gate.activation == KP_GELU);
    auto embedding = kp::embedding(KP_F16, 2, 3, 4);
    REQUIRE(kp::output_shape(embedding) == Shape({2, 4}) && embedding.entries == 3);
    auto rope = kp::rope(KP_F16, 2, 3, 4, 6, 7);
    REQUIRE(kp::output_shape(rope) == Shape({2, 3, 4, 6}) && rope.positions == 7);
    REQUIRE(kp::output_shape(kp::softmax(KP_F16, 2, 3)) == Shape({2, 3}));
    REQUIRE(kp::output_shape(kp::arg_max(KP_F16, 2, 3)) == Shape({2}));
}

static void quantized_problems() {
    const std::array<std::uint8_t, 18> block{};
    kp_weights weights{};
    weights.format = KP_WEIGHTS_Q4_0;
    weights.n = 1;
    weights.k = 32;
    weights.data = block.data();
    weights.data_bytes = block.size();
    auto layer = kp::quantized_gemm(KP_F16, 5, weights);
    REQUIRE(kp::arrange(weights).size() == 144 && layer.weight_format == KP_WEIGHTS_Q4_0 && layer.k == 32);
    auto quantize = kp::quantize(KP_F16, 2, 3, KP_S8);
    REQUIRE(kp::output_shape(quantize) == std::vector<std::size_t>({2, 3}) && quantize.output_dtype == KP_S8);
}

static void users(const kp::Kernels &kernels) {
    const float values[] = {1, 2}, tripled[] = {3, 6}, centre[] = {0, 0, 0, 0, 3, 0, 0, 0, 0};
    kp_argument x = floats("x", values, 2), y = floats("y", values, 2), filtered = floats("filtered", values, 2);
    kernels.run(kp::custom("axpy", {2}), {x, y, kp::scalar("a", 2.0f)}, nullptr);
    REQUIRE(holds(y, tripled));
    REQUIRE(throws(KP_ERROR_ARGUMENT, "a scalar f32 for `a`",
                   [&] { kernels.run(kp::custom("axpy", {2}), {x, y, kp::scalar("a", 2.0)}, nullptr); }));

    auto filter = kp::custom("filter", {1, 2, 1});
    kernels.set_constant(filter, "weights", ALL(centre), nullptr);
    kernels.run(filter, {kp::buffer("image", x.data, 2, KP_F32), filtered}, nullptr);
    REQUIRE(holds(filtered, tripled));
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4);
    use_gpu(0);
    kp::Kernels first({kp::Pack(argv[1]), from_memory(argv[2]), from_memory(argv[3])});
    kp::Kernels kernels = std::move(first);
    built_in(kernels);
    transformer_problems();
    quantized_problems();
    users(kernels);

    REQUIRE(throws(KP_ERROR_ARGUMENT, "`kernels` is a null pointer", [&] { first.record_start(); }));
    REQUIRE(throws(KP_ERROR_ARGUMENT, "no shapes", [&] { kernels.record_save("shapes"); }));
    REQUIRE(throws(KP_ERROR_FILE, "missing.kpack", [] { kp::Pack("missing.kpack"); }));
    auto too_many = kp::transform(KP_F32, KP_NCHW, std::vector<std::size_t>(20, 1));
    REQUIRE(throws(KP_ERROR_ARGUMENT, "20 sizes", [&] { kp::output_shape(too_many); }));
}
