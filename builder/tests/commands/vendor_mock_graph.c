// cuDNN's graph interface, for a convolution and the pointwise operations behind it. The numbers and the rules are those
// of cudnn_graph.h. It refuses an attribute of the wrong descriptor or type, one that is missing, a part that is not
// finalised or has been destroyed, and tensors that do not fit together. Each refusal is explained on standard error.
// Graphs of matrix products are in vendor_mock_attention.c.

#include <stdio.h>

#include "vendor_mock.c"

#define REQUIRE(condition) \
    do if (!(condition)) return fprintf(stderr, "mock cuDNN: %s needs %s\n", __func__, #condition), BAD_PARAM; while (0)
#define LENGTH(array) (int)(sizeof(array) / sizeof(*(array)))

enum { BAD_PARAM = 2000, UNSUPPORTED = 3000, EXECUTION_FAILED = 5000, MOST_VALUES = 32, ATTRIBUTES = 1613 };
enum { POINTWISE, CONVOLUTION, ENGINE, CONFIG, HEURISTIC, PLAN, FORWARD = 10, BACKWARD = 12, STEP, GRAPH = 15, PACK, TENSOR };
enum { MATMUL = 18, PRODUCT, REDUCTION = 21, REDUCE };
enum { HANDLE, DATA_TYPE, BOOLEAN, INT64, FLOAT, DOUBLE, POINTER, CONV_MODE, HEUR_MODE, NAN_MODE = 10, NOTE, STEP_MODE = 14, PART };
enum { OPERATOR_TYPE = 18 };
enum { ADD, MUL, DIV = 6, SUB = 9, EXP = 13, LOG = 15, RELU = 100, TANH, SIGMOID, ELU, GELU, SWISH = 106, GELU_TANH };
enum { CMP_GT = 302, CMP_GE, GEN_INDEX = 501, SELECT = 601, REDUCE_MAX = 3, INT32 = 4, TRUTH = 11 };
enum {
    MODE, PRECISION, NANS, LOWER_CLIP, UPPER_CLIP, SLOPE, AXIS = 9,
    SUMS = 100, CORRELATES, DILATIONS, STRIDES, POST, PRE, SPATIAL,
    HEURISTIC_MODE = 200, HEURISTIC_GRAPH, RESULTS, CONFIG_ENGINE = 300, PLAN_HANDLE = 400, PLAN_CONFIG, PLAN_WORKSPACE,
    ALPHA = 700, BETA, GEOMETRY, FILTER, X, Y, BACK_ALPHA, BACK_BETA, BACK_GEOMETRY, BACK_FILTER, DX, DY,
    FUNCTION = 750, STEP_X, STEP_B, STEP_Y, STEP_T = 758, GRAPH_HANDLE = 800, OPERATIONS,
    ALIGNMENT = 900, TYPE, EXTENTS, TENSOR_STRIDES, ID = 906, IS_VIRTUAL, IS_BY_VALUE,
    IDS = 1000, POINTERS, WORKSPACE = 1003, ENGINE_INDEX = 1301, NOTES = 1303,
    MATMUL_PRECISION = 1500, A = 1520, B, C, MULTIPLIER, OPERATOR = 1600, REDUCTION_PRECISION, UNREDUCED = 1610, REDUCED, REDUCER,
};

// What can be set. A part is of the kind `of`; OPERATIONS has several kinds.
static const struct { int kind, name, type, most, of, is_optional; } RULES[] = {
    {POINTWISE, MODE, STEP_MODE, 1}, {POINTWISE, PRECISION, DATA_TYPE, 1}, {POINTWISE, NANS, NAN_MODE, 1, .is_optional = 1},
    {POINTWISE, LOWER_CLIP, DOUBLE, 1, .is_optional = 1}, {POINTWISE, UPPER_CLIP, DOUBLE, 1, .is_optional = 1},
    {POINTWISE, SLOPE, DOUBLE, 1, .is_optional = 1}, {POINTWISE, AXIS, INT64, 1, .is_optional = 1},
    {CONVOLUTION, SUMS, DATA_TYPE, 1}, {CONVOLUTION, CORRELATES, CONV_MODE, 1}, {CONVOLUTION, SPATIAL, INT64, 1},
    {CONVOLUTION, DILATIONS, INT64, 3}, {CONVOLUTION, STRIDES, INT64, 3}, {CONVOLUTION, POST, INT64, 3}, {CONVOLUTION, PRE, INT64, 3},
    {HEURISTIC, HEURISTIC_MODE, HEUR_MODE, 1}, {HEURISTIC, HEURISTIC_GRAPH, PART, 1, GRAPH},
    {PLAN, PLAN_HANDLE, HANDLE, 1}, {PLAN, PLAN_CONFIG, PART, 1, CONFIG},
    {FORWARD, ALPHA, FLOAT, 1}, {FORWARD, BETA, FLOAT, 1}, {FORWARD, GEOMETRY, PART, 1, CONVOLUTION},
    {FORWARD, FILTER, PART, 1, TENSOR}, {FORWARD, X, PART, 1, TENSOR}, {FORWARD, Y, PART, 1, TENSOR},
    {BACKWARD, BACK_ALPHA, FLOAT, 1}, {BACKWARD, BACK_BETA, FLOAT, 1}, {BACKWARD, BACK_GEOMETRY, PART, 1, CONVOLUTION},
    {BACKWARD, BACK_FILTER, PART, 1, TENSOR}, {BACKWARD, DX, PART, 1, TENSOR}, {BACKWARD, DY, PART, 1, TENSOR},
    {STEP, FUNCTION, PART, 1, POINTWISE}, {STEP, STEP_X, PART, 1, TENSOR}, {STEP, STEP_Y, PART, 1, TENSOR},
    {STEP, STEP_B, PART, 1, TENSOR, .is_optional = 1}, {STEP, STEP_T, PART, 1, TENSOR, .is_optional = 1},
    {MATMUL, MATMUL_PRECISION, DATA_TYPE, 1}, {PRODUCT, MULTIPLIER, PART, 1, MATMUL},
    {PRODUCT, A, PART, 1, TENSOR}, {PRODUCT, B, PART, 1, TENSOR}, {PRODUCT, C, PART, 1, TENSOR},
    {REDUCTION, OPERATOR, OPERATOR_TYPE, 1}, {REDUCTION, REDUCTION_PRECISION, DATA_TYPE, 1},
    {REDUCE, REDUCER, PART, 1, REDUCTION}, {REDUCE, UNREDUCED, PART, 1, TENSOR}, {REDUCE, REDUCED, PART, 1, TENSOR},
    {GRAPH, GRAPH_HANDLE, HANDLE, 1}, {GRAPH, OPERATIONS, PART, MOST_VALUES},
    {TENSOR, ALIGNMENT, INT64, 1}, {TENSOR, TYPE, DATA_TYPE, 1}, {TENSOR, EXTENTS, INT64, 5}, {TENSOR, TENSOR_STRIDES, INT64, 5},
    {TENSOR, ID, INT64, 1}, {TENSOR, IS_VIRTUAL, BOOLEAN, 1, .is_optional = 1}, {TENSOR, IS_BY_VALUE, BOOLEAN, 1, .is_optional = 1},
    {PACK, IDS, INT64, MOST_VALUES}, {PACK, POINTERS, POINTER, MOST_VALUES}, {PACK, WORKSPACE, POINTER, 1},
};

// The heuristic offers all but the last, which is the fallback. The notes are TENSOR_CORE and DOWN_CONVERT_INPUTS.
static const struct { int index, notes, note, has_plan, workspace_bytes; } ENGINES[] = {
    {7, 1, 1, 1}, {8, 1, 0, 1}, {9}, {10, 0, 0, 1, WORKSPACE_BYTES}, {0, 0, 0, 1},
};

typedef struct Descriptor Descriptor;
typedef union { int64_t whole; double real; void *pointer; Descriptor *part; } Value;
struct Descriptor {
    int kind, is_final, is_destroyed;
    // Of a configuration and of an engine: its place in ENGINES, and what it came from.
    int engine;
    Descriptor *source;
    int length[ATTRIBUTES];
    Value *values[ATTRIBUTES];
};

static Value get(const Descriptor *of, int name) { return of->length[name] ? of->values[name][0] : (Value){0}; }
static Descriptor *part(const Descriptor *of, int name) { return get(of, name).part; }
static Descriptor *operation(const Descriptor *graph, int at) { return graph->values[OPERATIONS][at].part; }
static int has_products(const Descriptor *graph) { return operation(graph, 0)->kind == PRODUCT; }
static int is_ready(const Descriptor *of, int kind);
static int check_product(const Descriptor *of);

static int has_ready_parts(const Descriptor *of) {
    for (int rule = 0; rule < LENGTH(RULES); rule++)
        for (int name = RULES[rule].name, at = 0; RULES[rule].type == PART && at < of->length[name]; at++) {
            Descriptor *one = of->values[name][at].part;
            int kind = name != OPERATIONS ? RULES[rule].of : has_products(of) ? one->kind : at ? STEP : one->kind == FORWARD ? FORWARD : BACKWARD;
            if (!is_ready(one, kind)) return 0;
        }
    return !of->source || is_ready(of->source, of->source->kind);
}

static int is_ready(const Descriptor *of, int kind) { return of->kind == kind && of->is_final && !of->is_destroyed && has_ready_parts(of); }

int cudnnBackendCreateDescriptor(int kind, Descriptor **made) {
    *made = calloc(1, sizeof(Descriptor));
    return (*made)->kind = kind, 0;
}

// It is never freed, so that a later use can be seen.
int cudnnBackendDestroyDescriptor(Descriptor *of) {
    if (of->is_destroyed++) abort();
    return 0;
}

int cudnnBackendSetAttribute(Descriptor *of, int name, int type, int64_t length, const void *given) {
    int rule = 0;
    while (rule < LENGTH(RULES) && (RULES[rule].kind != of->kind || RULES[rule].name != name)) rule++;
    REQUIRE(rule < LENGTH(RULES) && !of->is_final && !of->is_destroyed);
    REQUIRE(type == RULES[rule].type && length >= 1 && length <= RULES[rule].most);
    Value *values = of->values[name] = calloc(of->length[name] = length, sizeof(Value));
    for (int at = 0; at < length; at++)
        switch (type) {
            case HANDLE: case POINTER: case PART: case INT64: case DOUBLE: values[at] = ((Value *)given)[at]; break;
            case FLOAT: values[at].real = ((float *)given)[at]; break;
            case BOOLEAN: values[at].whole = ((char *)given)[at]; break;
            default: values[at].whole = ((int *)given)[at];
        }
    REQUIRE(has_ready_parts(of) && (type != HANDLE || values->pointer));
    return 0;
}

static Dnn shape(const Descriptor *tensor) {
    Dnn of = {.rank = tensor->length[EXTENTS]};
    for (int axis = 0; axis < of.rank; axis++)
        of.extent[axis] = tensor->values[EXTENTS][axis].whole, of.stride[axis] = tensor->values[TENSOR_STRIDES][axis].whole;
    return of;
}

// The backward operation has the attributes of the forward one, with dx for x and dy for y.
typedef struct { Descriptor *geometry, *given, *filter, *result; Dnn x, w, y; double alpha, beta; } Convolution;

static Convolution convolution(const Descriptor *of) {
    int shift = of->kind == FORWARD ? 0 : BACK_ALPHA - ALPHA;
    Descriptor *x = part(of, X + shift), *w = part(of, FILTER + shift), *y = part(of, Y + shift);
    return (Convolution){part(of, GEOMETRY + shift), shift ? y : x, w, shift ? x : y, shape(x), shape(w), shape(y),
                         get(of, ALPHA + shift).real, get(of, BETA + shift).real};
}

static int check_convolution(Convolution of) {
    Value **geometry = of.geometry->values;
    int rank = geometry[SPATIAL]->whole + 2;
    REQUIRE(of.x.rank == rank && of.w.rank == rank && of.y.rank == rank && of.alpha == 1 && of.beta == 0);
    REQUIRE(of.x.extent[0] == of.y.extent[0] && of.w.extent[0] == of.y.extent[1] && of.x.extent[1] % of.w.extent[1] == 0);
    for (int axis = 0; axis < rank - 2; axis++) {
        int padded = geometry[PRE][axis].whole + of.x.extent[axis + 2] + geometry[POST][axis].whole;
        int reach = (of.w.extent[axis + 2] - 1) * geometry[DILATIONS][axis].whole + 1;
        REQUIRE(of.y.extent[axis + 2] == (padded - reach) / geometry[STRIDES][axis].whole + 1);
    }
    return 0;
}

static int check_step(const Descriptor *of) {
    Dnn given = shape(part(of, STEP_X)), result = shape(part(of, STEP_Y)), addend = part(of, STEP_B) ? shape(part(of, STEP_B)) : given;
    REQUIRE(!memcmp(&given, &result, sizeof(Dnn)) && addend.rank == given.rank);
    int mode = get(part(of, FUNCTION), MODE).whole;
    REQUIRE(of->length[STEP_B] == (mode <= SUB || mode == CMP_GT || mode == CMP_GE || mode == SELECT));
    REQUIRE(of->length[STEP_T] == (mode == SELECT) && part(of, FUNCTION)->length[AXIS] == (mode == GEN_INDEX));
    for (int axis = 0; axis < given.rank; axis++) REQUIRE(addend.extent[axis] == 1 || addend.extent[axis] == given.extent[axis]);
    return 0;
}

// The operations form a chain, whose links are virtual. No two tensors have one id.
static int check_graph(const Descriptor *graph) {
    Convolution first = convolution(operation(graph, 0));
    Descriptor *link = first.result, *tensors[2 * MOST_VALUES + 1] = {first.given, first.filter, link};
    int known = 3;
    for (int at = 1; at < graph->length[OPERATIONS]; at++) {
        Descriptor *step = operation(graph, at);
        REQUIRE(get(link, IS_VIRTUAL).whole && get(part(step, STEP_X), ID).whole == get(link, ID).whole);
        tensors[known++] = link = part(step, STEP_Y);
        if (part(step, STEP_B)) tensors[known++] = part(step, STEP_B);
    }
    REQUIRE(!get(link, IS_VIRTUAL).whole);
    while (known--)
        for (int other = 0; other < known; other++) REQUIRE(get(tensors[known], ID).whole != get(tensors[other], ID).whole);
    return 0;
}

// It computes in f32, with indices and comparisons.
static int is_known(Value type) { return type.whole == 0 || type.whole == INT32 || type.whole == TRUTH; }

static int check(const Descriptor *of) {
    switch (of->kind) {
        case TENSOR:
            REQUIRE(of->length[EXTENTS] >= 4 && of->length[EXTENTS] == of->length[TENSOR_STRIDES]);
            for (int axis = 0; axis < of->length[EXTENTS]; axis++) REQUIRE(of->values[TENSOR_STRIDES][axis].whole > 0);
            return is_known(get(of, TYPE)) ? 0 : UNSUPPORTED;
        case CONVOLUTION:
            for (int name = DILATIONS; name <= PRE; name++) REQUIRE(of->length[name] == get(of, SPATIAL).whole);
            REQUIRE(get(of, CORRELATES).whole == 1 && get(of, SUMS).whole == 0);
            return 0;
        case POINTWISE:
            REQUIRE(is_known(get(of, PRECISION)) && (get(of, MODE).whole != RELU || get(of, NANS).whole == 1));
            return 0;
        case PACK: REQUIRE(of->length[IDS] == of->length[POINTERS]); return 0;
        case FORWARD: case BACKWARD: return check_convolution(convolution(of));
        case STEP: return check_step(of);
        case PRODUCT: return check_product(of);
        case MATMUL: case REDUCTION: case REDUCE: return 0;
        case GRAPH: return has_products(of) ? 0 : check_graph(of);
        case PLAN: return ENGINES[part(of, PLAN_CONFIG)->engine].has_plan ? 0 : UNSUPPORTED;
        default: REQUIRE(of->kind == HEURISTIC); return 0;
    }
}

int cudnnBackendFinalize(Descriptor *of) {
    REQUIRE(!of->is_final && !of->is_destroyed && has_ready_parts(of));
    for (int rule = 0; rule < LENGTH(RULES); rule++)
        REQUIRE(RULES[rule].kind != of->kind || RULES[rule].is_optional || of->length[RULES[rule].name]);
    int status = check(of);
    return of->is_final = !status, status;
}

static int has_step(const Descriptor *graph, int mode) {
    for (int at = 0; at < graph->length[OPERATIONS]; at++)
        if (operation(graph, at)->kind == STEP && get(part(operation(graph, at), FUNCTION), MODE).whole == mode) return 1;
    return 0;
}

// As the real one, it has nothing for a bias in front of a residual, or for attention without the logarithm of its sums.
// With MOCK_FUSES_NOTHING, nothing for any fusion.
static int has_engines(const Descriptor *graph) {
    if (has_products(graph)) return has_step(graph, LOG);
    for (int at = 2; at < graph->length[OPERATIONS]; at++) {
        Descriptor *addend = part(operation(graph, at), STEP_B);
        if (!addend) continue;
        Dnn later = shape(addend);
        if (count(&later, 0) != later.extent[1]) return 0;
    }
    return graph->length[OPERATIONS] == 1 || !getenv("MOCK_FUSES_NOTHING");
}

static int fill(Descriptor *empty, int kind, Descriptor *source, int engine) {
    REQUIRE(empty->kind == kind && !empty->is_final && !empty->is_destroyed);
    return empty->is_final = 1, empty->source = source, empty->engine = engine, 0;
}

int cudnnBackendGetAttribute(Descriptor *of, int name, int type, int64_t room, int64_t *length, void *values) {
    Descriptor **parts = values;
    *length = 1;
    if (name == RESULTS) {
        REQUIRE(is_ready(of, HEURISTIC) && type == PART);
        int mode = get(of, HEURISTIC_MODE).whole, last = LENGTH(ENGINES) - 1, is_fallback = mode == 2;
        REQUIRE(mode == 3 || is_fallback);
        *length = !has_engines(part(of, HEURISTIC_GRAPH)) ? 0 : is_fallback ? 1 : last;
        // The count is only an upper bound.
        if (!room) *length += !!*length;
        else if (room < *length) *length = room;
        for (int at = 0; room && at < *length; at++) REQUIRE(!fill(parts[at], CONFIG, of, is_fallback ? last : at));
        return 0;
    }
    REQUIRE(room >= 1);
    switch (name) {
        case CONFIG_ENGINE: REQUIRE(is_ready(of, CONFIG) && type == PART); return fill(*parts, ENGINE, of, of->engine);
        case ENGINE_INDEX: REQUIRE(is_ready(of, ENGINE) && type == INT64); return *(int64_t *)values = ENGINES[of->engine].index, 0;
        case NOTES:
            REQUIRE(is_ready(of, ENGINE) && type == NOTE);
            return *length = ENGINES[of->engine].notes, *(int *)values = ENGINES[of->engine].note, 0;
        default:
            REQUIRE(name == PLAN_WORKSPACE && is_ready(of, PLAN) && type == INT64);
            return *(int64_t *)values = ENGINES[part(of, PLAN_CONFIG)->engine].workspace_bytes, 0;
    }
}

// Null unless the pack has it, as aligned as the tensor has promised.
static void *address(const Descriptor *pack, const Descriptor *tensor) {
    for (int at = 0; at < pack->length[IDS]; at++) {
        Value pointer = pack->values[POINTERS][at];
        if (pack->values[IDS][at].whole == get(tensor, ID).whole && pointer.whole % get(tensor, ALIGNMENT).whole == 0) return pointer.pointer;
    }
    return NULL;
}

static int fetch(float *into, const Descriptor *pack, const Descriptor *tensor) {
    Dnn of = shape(tensor);
    return !address(pack, tensor) || FETCH(into, address(pack, tensor), count(&of, 0));
}

// Both directions pair the same elements, and differ in which of a pair they add to.
static void convolve(Convolution of, int is_forward, double *sums) {
    Value **geometry = of.geometry->values;
    int to[5], tap[5], from[5], group_filters = of.y.extent[1] / (of.x.extent[1] / of.w.extent[1]);
    for (int number = 0; number < count(&of.y, 0); number++)
        for (int term = 0; term < count(&of.w, 1); term++) {
            unravel(&of.y, number, to), unravel(&of.w, term, tap);
            from[0] = to[0], tap[0] = to[1], from[1] = to[1] / group_filters * of.w.extent[1] + tap[1];
            for (int axis = 0; axis < of.x.rank - 2; axis++)
                from[axis + 2] = to[axis + 2] * geometry[STRIDES][axis].whole + tap[axis + 2] * geometry[DILATIONS][axis].whole - geometry[PRE][axis].whole;
            int in_x = offset(&of.x, from), in_y = offset(&of.y, to);
            if (in_x >= 0) sums[is_forward ? in_y : in_x] += (double)x[is_forward ? in_x : in_y] * w[offset(&of.w, tap)];
        }
}

static double apply(const Descriptor *function, double value, double addend) {
    double lower = get(function, LOWER_CLIP).real, upper = function->length[UPPER_CLIP] ? get(function, UPPER_CLIP).real : INFINITY;
    switch (get(function, MODE).whole) {
        case ADD: return value + addend;
        case RELU: return value < lower ? lower + get(function, SLOPE).real * (value - lower) : fmin(value, upper);
        case SIGMOID: return 1 / (1 + exp(-value));
        case ELU: return value < 0 ? expm1(value) : value;
        case GELU: return value / 2 * (1 + erf(value / M_SQRT2));
        case SWISH: return value / (1 + exp(-value));
        case GELU_TANH: return gelu_tanh(value);
        default: return NAN;
    }
}

#include "vendor_mock_attention.c"

int cudnnBackendExecute(Dnn *handle, Descriptor *plan, Descriptor *pack) {
    static double sums[MOST_FLOATS];
    REQUIRE(is_ready(plan, PLAN) && is_ready(pack, PACK) && handle == get(plan, PLAN_HANDLE).pointer);
    Descriptor *config = part(plan, PLAN_CONFIG), *graph = part(config->source, HEURISTIC_GRAPH);
    int workspace_bytes = ENGINES[config->engine].workspace_bytes;
    REQUIRE(!workspace_bytes || !STORE(get(pack, WORKSPACE).pointer, y, workspace_bytes / 4));
    if (has_products(graph)) return execute_products(graph, pack);

    Convolution first = convolution(operation(graph, 0));
    Descriptor *result = first.result;
    Dnn output = shape(result);
    REQUIRE(count(&output, 0) <= MOST_FLOATS && !fetch(x, pack, first.given) && !fetch(w, pack, first.filter));
    convolve(first, operation(graph, 0)->kind == FORWARD, memset(sums, 0, sizeof(sums)));
    for (int at = 1; at < graph->length[OPERATIONS]; at++) {
        Descriptor *step = operation(graph, at), *addend = part(step, STEP_B);
        Dnn other = addend ? shape(addend) : output;
        REQUIRE(!addend || !fetch(x, pack, addend));
        for (int number = 0, to[5], from[5]; number < count(&output, 0); number++) {
            unravel(&output, number, to);
            for (int axis = 0; axis < output.rank; axis++) from[axis] = to[axis] % other.extent[axis];
            sums[offset(&output, to)] = apply(part(step, FUNCTION), sums[offset(&output, to)], x[offset(&other, from)]);
        }
        result = part(step, STEP_Y);
    }
    for (int at = 0; at < count(&output, 0); at++) y[at] = sums[at];
    REQUIRE(address(pack, result));
    return STORE(address(pack, result), y, count(&output, 0)) ? EXECUTION_FAILED : 0;
}
