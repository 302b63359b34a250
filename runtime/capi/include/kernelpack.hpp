// kernelpack.h for C++17: handles that free themselves, and exceptions in place of statuses.
// The problems are the structs of kernelpack.h, and its comments hold here too.
#ifndef KERNELPACK_HPP
#define KERNELPACK_HPP

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernelpack.h"

namespace kernelpack {

// A call that failed. what() names the cause.
class Error : public std::runtime_error {
public:
    Error(kp_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    kp_status status() const noexcept { return status_; }

private:
    kp_status status_;
};

// Throws if a function of kernelpack.h failed.
inline void check(kp_status status) {
    if (status != KP_OK) throw Error(status, kp_last_error());
}

// The kp_dtype of an element type. Add your own: template <> inline constexpr kp_dtype dtype_of<__half> = KP_F16;
template <class T> inline constexpr kp_dtype dtype_of = 0;
template <> inline constexpr kp_dtype dtype_of<float> = KP_F32;
template <> inline constexpr kp_dtype dtype_of<double> = KP_F64;
template <> inline constexpr kp_dtype dtype_of<std::int8_t> = KP_S8;
template <> inline constexpr kp_dtype dtype_of<std::int16_t> = KP_S16;
template <> inline constexpr kp_dtype dtype_of<std::int32_t> = KP_S32;
template <> inline constexpr kp_dtype dtype_of<std::int64_t> = KP_S64;
template <> inline constexpr kp_dtype dtype_of<std::uint8_t> = KP_U8;
template <> inline constexpr kp_dtype dtype_of<std::uint16_t> = KP_U16;
template <> inline constexpr kp_dtype dtype_of<std::uint32_t> = KP_U32;
template <> inline constexpr kp_dtype dtype_of<std::uint64_t> = KP_U64;

namespace detail {

template <class T> constexpr kp_dtype known_dtype() {
    static_assert(dtype_of<T> != 0, "specialise kernelpack::dtype_of for this type");
    return dtype_of<T>;
}

template <class T, void (*Free)(T *)> struct Deleter {
    void operator()(T *handle) const noexcept { Free(handle); }
};
template <class T, void (*Free)(T *)> using Handle = std::unique_ptr<T, Deleter<T, Free>>;

// Calls a function whose last parameter takes a new handle.
template <class T, class Make, class... Parameters> T *create(Make make, Parameters... parameters) {
    T *handle = nullptr;
    check(make(parameters..., &handle));
    return handle;
}

template <class Problem> Problem blank(kp_kind kind) {
    Problem problem{};
    problem.head = {sizeof(Problem), kind};
    return problem;
}

// A view of a braced list or of a container, for a parameter only.
template <class T> class List {
public:
    List() = default;
    List(const std::initializer_list<T> &items) : data_(std::data(items)), size_(items.size()) {}
    template <class Items, class = std::enable_if_t<std::is_convertible_v<
                               decltype(std::data(std::declval<const Items &>())), const T *>>>
    List(const Items &items) : data_(std::data(items)), size_(std::size(items)) {}

    const T *data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }

private:
    const T *data_ = nullptr;
    std::size_t size_ = 0;
};

} // namespace detail

using Arguments = detail::List<kp_argument>;
using Sizes = detail::List<std::size_t>;

// A shape or a geometry. With more than KP_MAX_SIZES numbers, the call that takes it fails.
inline kp_sizes sizes(Sizes values) {
    kp_sizes result{values.size(), {}};
    for (std::size_t i = 0; i < values.size() && i < KP_MAX_SIZES; i++) result.values[i] = values.data()[i];
    return result;
}

// Problems, with what they require. Set their other fields as in C.

inline kp_gemm gemm(kp_dtype dtype, std::size_t m, std::size_t n, std::size_t k, kp_layout layout = KP_NN) {
    auto problem = detail::blank<kp_gemm>(KP_KIND_GEMM);
    problem.dtype = dtype;
    problem.layout = layout;
    problem.m = m;
    problem.n = n;
    problem.k = k;
    return problem;
}

// Its b is [2 n, k], with the rows of the gate's weight and of the up projection's in turn.
inline kp_gemm gated_gemm(kp_activation activation, kp_dtype dtype, std::size_t m, std::size_t n, std::size_t k) {
    auto problem = gemm(dtype, m, n, k, KP_NT);
    problem.activation = activation;
    problem.gated = true;
    return problem;
}

// Its b is what arrange() makes of the weights.
inline kp_gemm quantized_gemm(kp_dtype dtype, std::size_t m, const kp_weights &weights) {
    auto problem = gemm(dtype, m, weights.n, weights.k, KP_NT);
    problem.weight_format = weights.format;
    problem.group_size = weights.group_size;
    return problem;
}

namespace detail {

template <class Problem> Problem on_rows(kp_kind kind, kp_dtype dtype, std::size_t rows, std::size_t columns) {
    auto problem = blank<Problem>(kind);
    problem.dtype = dtype;
    problem.rows = rows;
    problem.columns = columns;
    return problem;
}

template <class Problem> Problem on_tensor(kp_kind kind, kp_dtype dtype, kp_tensor_layout layout, Sizes input) {
    auto problem = blank<Problem>(kind);
    problem.dtype = dtype;
    problem.layout = layout;
    problem.input = sizes(input);
    return problem;
}

} // namespace detail

inline kp_conv conv(kp_dtype dtype, kp_tensor_layout layout, Sizes input, Sizes weight) {
    auto problem = detail::on_tensor<kp_conv>(KP_KIND_CONV, dtype, layout, input);
    problem.weight = sizes(weight);
    return problem;
}

inline kp_conv conv_transpose(kp_dtype dtype, kp_tensor_layout layout, Sizes input, Sizes weight) {
    auto problem = conv(dtype, layout, input, weight);
    problem.transposed = true;
    return problem;
}

inline kp_pool pool(kp_reduction reduction, kp_dtype dtype, kp_tensor_layout layout, Sizes input) {
    auto problem = detail::on_tensor<kp_pool>(KP_KIND_POOL, dtype, layout, input);
    problem.reduction = reduction;
    return problem;
}

inline kp_transform transform(kp_dtype dtype, kp_tensor_layout layout, Sizes input) {
    return detail::on_tensor<kp_transform>(KP_KIND_TRANSFORM, dtype, layout, input);
}

inline kp_attention attention(kp_dtype dtype, std::size_t batch, std::size_t queries, std::size_t keys,
                              std::size_t heads, std::size_t dim) {
    auto problem = detail::blank<kp_attention>(KP_KIND_ATTENTION);
    problem.dtype = dtype;
    problem.batch = KP_SET(batch);
    problem.queries = queries;
    problem.keys = keys;
    problem.heads = heads;
    problem.dim = dim;
    return problem;
}

inline kp_norm norm(kp_normalization normalization, kp_dtype dtype, std::size_t rows, std::size_t columns) {
    auto problem = detail::on_rows<kp_norm>(KP_KIND_NORM, dtype, rows, columns);
    problem.normalization = normalization;
    return problem;
}

inline kp_softmax softmax(kp_dtype dtype, std::size_t rows, std::size_t columns) {
    return detail::on_rows<kp_softmax>(KP_KIND_SOFTMAX, dtype, rows, columns);
}

inline kp_arg_max arg_max(kp_dtype dtype, std::size_t rows, std::size_t columns) {
    return detail::on_rows<kp_arg_max>(KP_KIND_ARG_MAX, dtype, rows, columns);
}

inline kp_gate gate(kp_activation activation, kp_dtype dtype, std::size_t rows, std::size_t columns) {
    auto problem = detail::on_rows<kp_gate>(KP_KIND_GATE, dtype, rows, columns);
    problem.activation = activation;
    return problem;
}

inline kp_quantize quantize(kp_dtype dtype, std::size_t rows, std::size_t columns, kp_dtype output_dtype) {
    auto problem = detail::on_rows<kp_quantize>(KP_KIND_QUANTIZE, dtype, rows, columns);
    problem.output_dtype = output_dtype;
    return problem;
}

inline kp_embedding embedding(kp_dtype dtype, std::size_t ids, std::size_t entries, std::size_t columns) {
    auto problem = detail::blank<kp_embedding>(KP_KIND_EMBEDDING);
    problem.dtype = dtype;
    problem.ids = ids;
    problem.entries = entries;
    problem.columns = columns;
    return problem;
}

inline kp_rope rope(kp_dtype dtype, std::size_t batch, std::size_t tokens, std::size_t heads, std::size_t dim,
                    std::size_t positions) {
    auto problem = detail::blank<kp_rope>(KP_KIND_ROPE);
    problem.dtype = dtype;
    problem.batch = KP_SET(batch);
    problem.tokens = tokens;
    problem.heads = heads;
    problem.dim = dim;
    problem.positions = positions;
    return problem;
}

// The problem points to `name`.
inline kp_custom custom(const char *name, Sizes dimensions) {
    auto problem = detail::blank<kp_custom>(KP_KIND_CUSTOM);
    problem.name = name;
    problem.sizes = sizes(dimensions);
    return problem;
}

template <class Problem> std::vector<std::size_t> output_shape(const Problem &problem) {
    kp_sizes shape{};
    check(kp_output_shape(&problem.head, &shape));
    return {shape.values, shape.values + shape.count};
}

// Quantised weights as a kernel reads them. The size in `weights` need not be set.
inline std::vector<std::uint32_t> arrange(kp_weights weights) {
    weights.size = sizeof weights;
    std::size_t count = 0;
    check(kp_weights_words(&weights, &count));
    std::vector<std::uint32_t> words(count);
    check(kp_arrange_weights(&weights, words.data(), count));
    return words;
}

// Arguments. Each points to its name, and a scalar to its value, so make them in the call that takes them.

inline kp_argument buffer(const char *name, const void *data, std::size_t elements, kp_dtype dtype) {
    return {name, data, elements, dtype, KP_BUFFER};
}

template <class T> kp_argument buffer(const char *name, const T *data, std::size_t elements) {
    return buffer(name, data, elements, detail::known_dtype<T>());
}

template <class T> kp_argument scalar(const char *name, const T &value) {
    return {name, &value, 1, detail::known_dtype<T>(), KP_SCALAR};
}

inline kp_argument workspace(void *data, std::size_t bytes) { return {nullptr, data, bytes, KP_U8, KP_WORKSPACE}; }

inline kp_argument prepared(void *data, std::size_t bytes) { return {nullptr, data, bytes, KP_U8, KP_PREPARED}; }

// An open pack. Copies share it.
class Pack {
public:
    explicit Pack(const std::filesystem::path &path)
        : handle_(detail::create<kp_pack>(kp_pack_open, path.string().c_str()), kp_pack_free) {}
    Pack(const void *data, std::size_t bytes)
        : handle_(detail::create<kp_pack>(kp_pack_from_memory, data, bytes), kp_pack_free) {}

    kp_pack *get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<kp_pack> handle_;
};

// A problem with all about its launches decided.
class Plan {
public:
    // Takes over a handle.
    explicit Plan(kp_plan *handle) noexcept : handle_(handle) {}

    kp_plan_info info() const {
        kp_plan_info info{};
        info.size = sizeof info;
        check(kp_plan_get_info(get(), &info));
        return info;
    }

    kp_plan *get() const noexcept { return handle_.get(); }

private:
    detail::Handle<kp_plan, kp_plan_free> handle_;
};

// Packs that are bound to the context which was current when it was made. Destroy it before that context.
class Kernels {
public:
    // The size in `options` need not be set.
    explicit Kernels(const std::vector<Pack> &packs, kp_bind_options options = {}) {
        std::vector<kp_pack *> handles;
        for (const Pack &pack : packs) handles.push_back(pack.get());
        options.size = sizeof options;
        handle_.reset(detail::create<kp_kernels>(kp_bind, handles.data(), handles.size(), &options));
    }
    explicit Kernels(std::initializer_list<Pack> packs, kp_bind_options options = {})
        : Kernels(std::vector<Pack>(packs), options) {}

    template <class Problem> void prepare(const Problem &like) const { check(kp_prepare(get(), &like.head)); }

    template <class Problem> void run(const Problem &problem, Arguments arguments, kp_stream stream) const {
        check(kp_run(get(), &problem.head, arguments.data(), arguments.size(), stream));
    }

    template <class Problem> Plan plan(const Problem &problem, Arguments arguments = {}) const {
        return Plan(detail::create<kp_plan>(kp_plan_create, get(), &problem.head, arguments.data(), arguments.size()));
    }

    void launch(const Plan &plan, Arguments arguments, kp_stream stream) const {
        check(kp_launch(get(), plan.get(), arguments.data(), arguments.size(), stream));
    }

    void launch_preparation(const Plan &plan, Arguments arguments, kp_stream stream) const {
        check(kp_launch_preparation(get(), plan.get(), arguments.data(), arguments.size(), stream));
    }

    template <class T>
    void set_constant(const kp_custom &like, const char *name, const T *values, std::size_t elements,
                      kp_stream stream) const {
        check(kp_set_constant(get(), &like.head, name, values, elements, detail::known_dtype<T>(), stream));
    }

    void record_start() const { check(kp_record_start(get())); }

    void record_save(const std::filesystem::path &folder) const {
        check(kp_record_save(get(), folder.string().c_str()));
    }

    kp_kernels *get() const noexcept { return handle_.get(); }

private:
    detail::Handle<kp_kernels, kp_kernels_free> handle_;
};

} // namespace kernelpack

#endif // KERNELPACK_HPP
