// The graphs of vendor_mock_graph.c that start with a matrix product. Each operation is computed as cudnn_graph.h defines
// it, so nothing here knows that they make up attention, or whether a real engine would fuse them.

enum { MOST_IDS = 64 };

// A tensor's values, by its id. They last for one execution.
static double *computed[MOST_IDS];

static Descriptor *result_of(const Descriptor *of) { return part(of, of->kind == STEP ? STEP_Y : of->kind == PRODUCT ? C : REDUCED); }

static int span(const Dnn *of) {
    int last[5];
    unravel(of, count(of, 0) - 1, last);
    return offset(of, last) + 1;
}

// An axis of one serves all, and one with fewer heads serves groups of neighbours.
static double element(const Descriptor *tensor, const Dnn *result, const int *to, int row, int column) {
    Dnn of = shape(tensor);
    int at[] = {to[0] % of.extent[0], to[1] / (result->extent[1] / of.extent[1]), row % of.extent[2], column % of.extent[3]};
    return computed[get(tensor, ID).whole][offset(&of, at)];
}

static int check_product(const Descriptor *of) {
    Dnn a = shape(part(of, A)), b = shape(part(of, B)), c = shape(part(of, C));
    REQUIRE(a.extent[0] == c.extent[0] && b.extent[0] == c.extent[0] && a.extent[1] == c.extent[1] && c.extent[1] % b.extent[1] == 0);
    REQUIRE(a.extent[2] == c.extent[2] && a.extent[3] == b.extent[2] && b.extent[3] == c.extent[3]);
    return 0;
}

// A virtual input must have been computed. Any other is read from the device, or by value from the host.
static int provide(const Descriptor *pack, const Descriptor *tensor) {
    if (!tensor || computed[get(tensor, ID).whole]) return 0;
    Dnn of = shape(tensor);
    void *given = address(pack, tensor);
    REQUIRE(given && !get(tensor, IS_VIRTUAL).whole);
    double *values = computed[get(tensor, ID).whole] = calloc(span(&of), sizeof(double));
    if (get(tensor, IS_BY_VALUE).whole) return *values = get(tensor, TYPE).whole == INT32 ? *(int *)given : *(float *)given, 0;
    REQUIRE(!FETCH(x, given, span(&of)));
    for (int at = 0; at < span(&of); at++) values[at] = x[at];
    return 0;
}

static double evaluate(const Descriptor *of, const Dnn *result, const int *to) {
    double total = 0, inputs[3] = {0};
    if (of->kind == PRODUCT) {
        for (int term = 0; term < shape(part(of, A)).extent[3]; term++)
            total += element(part(of, A), result, to, to[2], term) * element(part(of, B), result, to, term, to[3]);
        return total;
    }
    if (of->kind == REDUCE) {
        int is_max = get(part(of, REDUCER), OPERATOR).whole == REDUCE_MAX;
        for (int term = 0; term < shape(part(of, UNREDUCED)).extent[3]; term++) {
            double value = element(part(of, UNREDUCED), result, to, to[2], term);
            total = !term ? value : is_max ? fmax(total, value) : total + value;
        }
        return total;
    }
    Descriptor *function = part(of, FUNCTION), *given[] = {part(of, STEP_X), part(of, STEP_B), part(of, STEP_T)};
    for (int at = 0; at < 3; at++) inputs[at] = given[at] ? element(given[at], result, to, to[2], to[3]) : NAN;
    switch (get(function, MODE).whole) {
        case MUL: return inputs[0] * inputs[1];
        case DIV: return inputs[0] / inputs[1];
        case SUB: return inputs[0] - inputs[1];
        case EXP: return exp(inputs[0]);
        case LOG: return log(inputs[0]);
        case TANH: return tanh(inputs[0]);
        case CMP_GT: return inputs[0] > inputs[1];
        case CMP_GE: return inputs[0] >= inputs[1];
        case GEN_INDEX: return to[get(function, AXIS).whole];
        case SELECT: return inputs[2] ? inputs[0] : inputs[1];
        default: return apply(function, inputs[0], inputs[1]);
    }
}

static int execute_products(const Descriptor *graph, const Descriptor *pack) {
    static const int INPUTS[] = {A, B, UNREDUCED, STEP_X, STEP_B, STEP_T};
    for (int id = 0; id < MOST_IDS; id++) free(computed[id]), computed[id] = NULL;
    for (int at = 0; at < graph->length[OPERATIONS]; at++) {
        Descriptor *of = operation(graph, at), *tensor = result_of(of);
        for (int input = 0; input < LENGTH(INPUTS); input++) REQUIRE(!provide(pack, part(of, INPUTS[input])));
        Dnn result = shape(tensor);
        int id = get(tensor, ID).whole, is_last = at + 1 == graph->length[OPERATIONS], to[5];
        REQUIRE(id < MOST_IDS && !computed[id] && get(tensor, IS_VIRTUAL).whole != is_last);
        computed[id] = calloc(span(&result), sizeof(double));
        for (int number = 0; number < count(&result, 0); number++)
            unravel(&result, number, to), computed[id][offset(&result, to)] = evaluate(of, &result, to);
        if (!is_last) continue;
        REQUIRE(address(pack, tensor) && span(&result) <= MOST_FLOATS);
        for (int index = 0; index < span(&result); index++) y[index] = computed[id][index];
        REQUIRE(!STORE(address(pack, tensor), y, span(&result)));
    }
    return 0;
}
