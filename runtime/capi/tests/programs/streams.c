// Streams, graphs, threads and contexts. Usage: streams PACK
#include <pthread.h>

#include "harness.h"

static kp_kernels *kernels;
static kp_plan *shared_plan;
static CUcontext bound;

// Each launch adds 1 * 3 + 2 * 4 to c.
static const kp_gemm add_eleven = {KP_GEMM_HEAD, .dtype = KP_F32, .m = 1, .n = 1, .k = 2, .beta = KP_SET(1),
                                   .workspace_limit = KP_SET(0)};

static void operands(kp_argument arguments[3]) {
    arguments[0] = floats("c", (float[]){0}, 1);
    arguments[1] = floats("a", (float[]){1, 2}, 2);
    arguments[2] = floats("b", (float[]){3, 4}, 2);
}

static CUstream new_stream(void) {
    CUstream stream;
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUcontext current(void) {
    CUcontext context;
    CUDA(cuCtxGetCurrent(&context));
    return context;
}

// pytorch/helion#2817: a launch that stayed on the first stream would run at once, and be missing from the graph.
static void capture_on_another_stream_than_the_warm_up(void) {
    kp_argument arguments[3];
    operands(arguments);
    CUstream warm_up = new_stream(), captured = new_stream();
    OK(kp_prepare(kernels, &add_eleven.head));
    OK(kp_launch(kernels, shared_plan, ALL(arguments), warm_up));
    CUDA(cuStreamSynchronize(warm_up));

    CUgraph graph;
    CUgraphExec replay;
    CUDA(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(kp_launch(kernels, shared_plan, ALL(arguments), captured));
    OK(kp_run(kernels, &add_eleven.head, ALL(arguments), captured));
    CUDA(cuStreamEndCapture(captured, &graph));
    REQUIRE(holds(arguments[0], (float[]){11}));

    CUDA(cuGraphInstantiateWithFlags(&replay, graph, 0));
    CUDA(cuGraphLaunch(replay, captured));
    CUDA(cuGraphLaunch(replay, captured));
    REQUIRE(holds(arguments[0], (float[]){55}));
    CUDA(cuGraphExecDestroy(replay));
    CUDA(cuGraphDestroy(graph));
}

typedef struct {
    pthread_t thread;
    CUstream stream;
    kp_argument arguments[3];
    char wrong_name[2];
} Worker;

// It starts with no context, and with no error.
static void *work(void *pointer) {
    Worker *worker = pointer;
    kp_argument wrong = {worker->wrong_name, NULL, 0, KP_F32, KP_BUFFER};
    char words[] = {'`', worker->wrong_name[0], '`', 0};
    REQUIRE(kp_last_error()[0] == 0);
    REFUSED(kp_launch(kernels, shared_plan, &wrong, 1, worker->stream), KP_ERROR_ARGUMENT, words);
    for (int round = 0; round < 5; round++) {
        OK(kp_launch(kernels, shared_plan, ALL(worker->arguments), worker->stream));
        OK(kp_run(kernels, &add_eleven.head, ALL(worker->arguments), worker->stream));
    }
    REQUIRE(strstr(kp_last_error(), words) != NULL);
    return NULL;
}

static void threads_share_kernels_and_a_plan_but_no_error(void) {
    Worker workers[4];
    for (size_t i = 0; i < COUNT(workers); i++) {
        workers[i] = (Worker){.stream = new_stream(), .wrong_name = {(char)('w' + i)}};
        operands(workers[i].arguments);
    }
    for (size_t i = 0; i < COUNT(workers); i++) {
        REQUIRE(pthread_create(&workers[i].thread, NULL, work, workers + i) == 0);
    }
    for (size_t i = 0; i < COUNT(workers); i++) {
        REQUIRE(pthread_join(workers[i].thread, NULL) == 0);
        REQUIRE(holds(workers[i].arguments[0], (float[]){110}));
    }
    REQUIRE(kp_last_error()[0] == 0);
}

// It ends by freeing the kernels, which unloads them from their own context.
static void another_current_context_is_kept(void) {
    kp_argument arguments[3];
    operands(arguments);
    CUcontext other;
    CUdevice device;
    CUDA(cuCtxGetDevice(&device));
    CUDA(cuCtxCreate(&other, 0, device));
    kp_gemm not_loaded = {KP_GEMM_HEAD, .dtype = KP_F64};

    OK(kp_prepare(kernels, &not_loaded.head));
    REQUIRE(current() == other);
    OK(kp_run(kernels, &add_eleven.head, ALL(arguments), NULL));
    REQUIRE(current() == other);
    REFUSED(kp_launch(kernels, shared_plan, arguments, 2, NULL), KP_ERROR_BUFFER, "for B");
    REQUIRE(current() == other);
    REFUSED(kp_launch(kernels, shared_plan, ALL(arguments), new_stream()), KP_ERROR_DRIVER, "cuLaunchKernel");

    CUDA(cuCtxSetCurrent(bound));
    REQUIRE(holds(arguments[0], (float[]){11}));
    CUDA(cuCtxSetCurrent(other));
    kp_kernels_free(kernels);
    REQUIRE(current() == other);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    bound = use_gpu(0);
    kernels = bind_file(argv[1]);
    OK(kp_plan_create(kernels, &add_eleven.head, NULL, 0, &shared_plan));
    // First, so that the threads race to load the kernel.
    threads_share_kernels_and_a_plan_but_no_error();
    capture_on_another_stream_than_the_warm_up();
    another_current_context_is_kept();
    kp_plan_free(shared_plan);
    return 0;
}
