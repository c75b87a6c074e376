#include "device/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

typedef enum {
    OP_EMBED,
    OP_ROTATIONS,
    OP_MATMUL,
    OP_EXPERTS,
    OP_ATTENTION,
    OP_GDN,
    OP_PLACE,
    OP_SHIFT,
    OP_CONVOLVE,
    OP_ADD,
    OP_EXCHANGE,
    OP_GATHER,
    OP_TOP_K,
    OP_KINDS
} OpKind;

static const char *const OP_NAMES[OP_KINDS] = {"embed",    "rotations", "matmul", "experts",  "attention",
                                               "gdn",      "place",     "shift",  "convolve", "add",
                                               "exchange", "gather",    "select"};

typedef struct {
    int count;
    double submitting, waiting; // seconds
} Cost;

// What callers get for a DeviceMatrix.
typedef struct Matrix {
    const DeviceMatrix *inner;
    int outputs, columns;
    WeightType type;
    struct Matrix *older;
} Matrix;

// Of one op, whose products cannot be timed apart. It has no padding, so memcmp compares it.
typedef struct {
    int rows, columns;
    int outputs[MAX_PRODUCTS], types[MAX_PRODUCTS];
} Shape;

typedef struct {
    Shape shape;
    int64_t count;
    double total; // seconds if ops are timed, and otherwise multiply-adds
} ShapeCost;

// Sums over passes of one kind, in seconds.
typedef struct {
    int passes, rows;
    double enqueue, wall, ops[OP_KINDS];
} Window;

typedef struct {
    Device device;
    Device *inner;
    ProfileSettings settings;
    Matrix *newest;
    const Step *step;      // NULL between passes
    int rows, output_rows; // of that step, which may have changed by the time that it is waited for
    int64_t passes;
    Cost costs[OP_KINDS]; // in this pass
    Error failure;        // of a wait that the caller did not ask for
    Window decode, prefill;
    Window *window;          // of the pass under way, with any drafter's that follows it; NULL between them
    double begun, submitted; // clock times in that pass
    ShapeCost *shapes;       // sorted by their bytes
    size_t shape_count, shape_capacity;
} Profile;

static Device *inner_of(Device *device) {
    return ((Profile *)device)->inner;
}

static DeviceBuffer *new_buffer(Device *device, size_t bytes, const void *contents, Error *err) {
    return inner_of(device)->new_buffer(inner_of(device), bytes, contents, err);
}

static DeviceMatrix *new_matrix(Device *device, const Tensor *tensor, Error *err) {
    Profile *profile = (Profile *)device;
    const DeviceMatrix *inner = profile->inner->new_matrix(profile->inner, tensor, err);
    if (!inner)
        return NULL;
    Matrix *matrix = malloc(sizeof *matrix);
    if (!matrix) {
        error_out_of_memory(err);
        return NULL;
    }
    *matrix = (Matrix){inner, tensor->rows, tensor->columns, tensor->type, profile->newest};
    profile->newest = matrix;
    return (DeviceMatrix *)matrix;
}

static bool reserve(Device *device, const DeviceLimits *limits, Error *err) {
    return inner_of(device)->reserve(inner_of(device), limits, err);
}

static size_t matrix_bytes(Device *device, const Tensor *tensor) {
    return inner_of(device)->matrix_bytes(inner_of(device), tensor);
}

static size_t scratch_bytes(Device *device, const DeviceLimits *limits) {
    return inner_of(device)->scratch_bytes(inner_of(device), limits);
}

static bool new_outbox(Device *device, size_t bytes, Outbox *out, Error *err) {
    return inner_of(device)->new_outbox(inner_of(device), bytes, out, err);
}

static void copy_within(Device *device, DeviceBuffer *buffer, size_t from, size_t to, size_t bytes) {
    inner_of(device)->copy(inner_of(device), buffer, from, to, bytes);
}

static bool read_buffer(Device *device, const DeviceBuffer *buffer, size_t offset, void *out, size_t bytes) {
    return inner_of(device)->read(inner_of(device), buffer, offset, out, bytes);
}

static void write_buffer(Device *device, DeviceBuffer *buffer, size_t offset, const void *in, size_t bytes) {
    inner_of(device)->write(inner_of(device), buffer, offset, in, bytes);
}

static bool measure(Device *device, DeviceRates *rates, Error *err) {
    return inner_of(device)->measure(inner_of(device), rates, err);
}

static void log_window(const char *kind, const Window *window) {
    const double scale = 1e3 / window->passes;
    Buffer ops = {0};
    double sum = 0;
    for (OpKind op = 0; op < OP_KINDS; op++) {
        if (window->ops[op] > 0)
            buffer_printf(&ops, "  %s %.2f", OP_NAMES[op], scale * window->ops[op]);
        sum += window->ops[op];
    }
    log_line(LOG_INFO, "[crane-prof] %s n=%d tokens=%d | enqueue %.2f ms  wall %.2f ms  enqueue/wall %.0f%%", kind,
             window->passes, window->rows, scale * window->enqueue, scale * window->wall,
             100 * window->enqueue / window->wall);
    log_line(LOG_INFO, "[crane-prof]   pass:%s | sum %.2f ms", buffer_string(&ops), scale * sum);
    buffer_free(&ops);
}

static void add_to_window(Profile *profile) {
    Window *window = profile->window;
    window->enqueue += profile->submitted - profile->begun;
    window->wall += clock_seconds() - profile->begun;
    if (++window->passes == profile->settings.crane_window) {
        log_window(window == &profile->decode ? "decode" : "prefill", window);
        *window = (Window){0};
    }
    profile->window = NULL;
}

static void log_pass(Profile *profile) {
    if (!profile->settings.times_ops)
        return;
    Buffer ops = {0};
    Cost total = {0};
    for (OpKind kind = 0; kind < OP_KINDS; kind++) {
        const Cost *cost = &profile->costs[kind];
        if (cost->count)
            buffer_printf(&ops, "; %s x%d %.3f + %.3f", OP_NAMES[kind], cost->count, 1e3 * cost->submitting,
                          1e3 * cost->waiting);
        total.submitting += cost->submitting;
        total.waiting += cost->waiting;
    }
    log_line(LOG_INFO, "profile: pass %lld, %d rows, %d picks: submit %.3f + device %.3f ms%s",
             (long long)++profile->passes, profile->rows, profile->output_rows, 1e3 * total.submitting,
             1e3 * total.waiting, buffer_string(&ops));
    buffer_free(&ops);
}

static void begin(Device *device, const Step *step) {
    Profile *profile = (Profile *)device;
    if (profile->step) // a drafter follows its target with no wait between
        log_pass(profile);
    if (profile->settings.crane_window && !profile->window) {
        profile->window = step->output_count == step->row_count ? &profile->decode : &profile->prefill;
        profile->window->rows += step->row_count;
        profile->begun = profile->submitted = clock_seconds();
    }
    profile->step = step;
    profile->rows = step->row_count;
    profile->output_rows = step->output_count;
    memset(profile->costs, 0, sizeof profile->costs);
    profile->inner->begin(profile->inner, step);
}

static bool is_recording(const Profile *profile) {
    return profile->settings.op_times && profile->settings.op_times->recording;
}

static bool waits_for_ops(const Profile *profile) {
    return profile->settings.times_ops || is_recording(profile);
}

// If ops are timed, runs the one that has just been queued. Returns the seconds since `start`.
static double run_op(Profile *profile, OpKind kind, double start) {
    Error err;
    if (waits_for_ops(profile))
        profile->inner->submit(profile->inner);
    const double submitted = profile->submitted = clock_seconds();
    if (profile->window)
        profile->window->ops[kind] += submitted - start;
    if (!waits_for_ops(profile))
        return submitted - start;
    if (!profile->inner->wait(profile->inner, NULL, 0, &err) && !profile->failure.code)
        profile->failure = err;
    const double end = clock_seconds();
    profile->costs[kind].count++;
    profile->costs[kind].submitting += submitted - start;
    profile->costs[kind].waiting += end - submitted;
    return end - start;
}

static void finish_work(Device *device, OpKind kind, double start, Work work) {
    Profile *profile = (Profile *)device;
    const double seconds = run_op(profile, kind, start);
    if (is_recording(profile))
        op_times_add(profile->settings.op_times, OP_NAMES[kind], seconds, work);
}

// For an op with too little work to have a ceiling.
static void finish_op(Device *device, OpKind kind, double start) {
    finish_work(device, kind, start, (Work){0});
}

static void embed(Device *device, const DeviceMatrix *embedding, DeviceBuffer *output) {
    const double start = clock_seconds();
    inner_of(device)->embed(inner_of(device), ((const Matrix *)embedding)->inner, output);
    finish_op(device, OP_EMBED, start);
}

static void rotations(Device *device, const AttentionConfig *config, DeviceBuffer *output) {
    const double start = clock_seconds();
    inner_of(device)->rotations(inner_of(device), config, output);
    finish_op(device, OP_ROTATIONS, start);
}

static int compare_shapes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Shape));
}

// Out of memory, a new shape goes uncounted.
static void count_shape(Profile *profile, const Shape *shape, double amount) {
    ShapeCost *cost =
        profile->shapes ? bsearch(shape, profile->shapes, profile->shape_count, sizeof *cost, compare_shapes) : NULL;
    if (cost) {
        cost->count++;
        cost->total += amount;
    } else if (ARRAY_RESERVE(profile->shapes, profile->shape_capacity, profile->shape_count + 1) && profile->shapes) {
        profile->shapes[profile->shape_count++] = (ShapeCost){*shape, 1, amount};
        qsort(profile->shapes, profile->shape_count, sizeof *cost, compare_shapes);
    }
}

static double multiply_adds(const Shape *shape) {
    double outputs = 0;
    for (int i = 0; i < MAX_PRODUCTS; i++)
        outputs += shape->outputs[i];
    return outputs * shape->rows * shape->columns;
}

static void describe_outputs(const Shape *shape, Buffer *out) {
    for (int i = 0; i < MAX_PRODUCTS && shape->outputs[i]; i++)
        buffer_printf(out, "%s%d %s", i ? " + " : "", shape->outputs[i],
                      weight_type_info((uint32_t)shape->types[i])->name);
}

static void record_matmul(OpTimes *times, const Shape *shape, double seconds) {
    Buffer label = {0};
    Work work = {0};
    buffer_printf(&label, "matmul %d x %d to ", shape->rows, shape->columns);
    describe_outputs(shape, &label);
    for (int i = 0; i < MAX_PRODUCTS && shape->outputs[i]; i++)
        work = work_plus(work, matrix_work(shape->types[i], shape->outputs[i], shape->columns, shape->rows, 1, 1));
    op_times_add(times, buffer_string(&label), seconds, work);
    buffer_free(&label);
}

static void matmul(Device *device, const MatmulOp *op) {
    Profile *profile = (Profile *)device;
    MatmulOp unwrapped = *op;
    Shape shape = {.rows = op->output_rows_only ? profile->step->output_count : profile->step->row_count};
    for (int i = 0; i < MAX_PRODUCTS && op->products[i].weights; i++) {
        const Matrix *matrix = (const Matrix *)op->products[i].weights;
        unwrapped.products[i].weights = matrix->inner;
        shape.columns = matrix->columns;
        shape.outputs[i] = op->shortlist ? op->shortlist_runs * SHORTLIST_RUN : matrix->outputs;
        shape.types[i] = (int)matrix->type;
    }
    const double start = clock_seconds();
    profile->inner->matmul(profile->inner, &unwrapped);
    const double seconds = run_op(profile, OP_MATMUL, start);
    if (shape.rows && is_recording(profile))
        record_matmul(profile->settings.op_times, &shape, seconds);
    if (shape.rows && (profile->settings.times_ops || profile->settings.counts_shapes))
        count_shape(profile, &shape, profile->settings.times_ops ? seconds : multiply_adds(&shape));
}

static void record_experts(const Profile *profile, const ExpertsOp *op, double seconds) {
    const int rows = op->output_rows_only ? profile->step->output_count : profile->step->row_count;
    Work work = {0};
    for (BankKind kind = 0; kind < BANKS; kind++) {
        const ExpertBank *bank = &op->banks[kind];
        const DeviceMatrix *stacks[] = {bank->gate, bank->up, bank->down};
        const int count = kind == BANK_ROUTED ? op->config->count : 1,
                  used = kind == BANK_ROUTED ? op->config->used : 1;
        for (size_t i = 0; bank->scores && i < COUNT_OF(stacks); i++) {
            const Matrix *stack = (const Matrix *)stacks[i];
            work = work_plus(work, matrix_work(stack->type, stack->outputs, stack->columns, rows, count, used));
        }
    }
    char label[64];
    snprintf(label, sizeof label, "experts, %d x %d of %d", rows, op->config->used, op->config->count);
    if (rows)
        op_times_add(profile->settings.op_times, label, seconds, work);
}

static void experts(Device *device, const ExpertsOp *op) {
    Profile *profile = (Profile *)device;
    ExpertsOp unwrapped = *op;
    for (ExpertBank *bank = unwrapped.banks; bank < unwrapped.banks + BANKS; bank++)
        if (bank->scores)
            *bank = (ExpertBank){bank->scores, ((const Matrix *)bank->gate)->inner, ((const Matrix *)bank->up)->inner,
                                 ((const Matrix *)bank->down)->inner};
    const double start = clock_seconds();
    profile->inner->experts(profile->inner, &unwrapped);
    const double seconds = run_op(profile, OP_EXPERTS, start);
    if (is_recording(profile))
        record_experts(profile, op, seconds);
}

static void attention(Device *device, const AttentionOp *op) {
    const double start = clock_seconds();
    inner_of(device)->attention(inner_of(device), op);
    finish_work(device, OP_ATTENTION, start, attention_work(op->config, ((Profile *)device)->step));
}

static void gdn(Device *device, const GdnOp *op) {
    const double start = clock_seconds();
    inner_of(device)->unfused_gdn = device->unfused_gdn;
    inner_of(device)->gdn(inner_of(device), op);
    finish_work(device, OP_GDN, start, gdn_work(op->config, ((Profile *)device)->step));
}

static void place(Device *device, const PlaceOp *op) {
    const double start = clock_seconds();
    inner_of(device)->place(inner_of(device), op);
    finish_op(device, OP_PLACE, start);
}

static void shift(Device *device, const ShiftOp *op) {
    const double start = clock_seconds();
    inner_of(device)->shift(inner_of(device), op);
    finish_op(device, OP_SHIFT, start);
}

static void convolve(Device *device, const ConvolveOp *op) {
    const double start = clock_seconds();
    inner_of(device)->convolve(inner_of(device), op);
    finish_op(device, OP_CONVOLVE, start);
}

static void add(Device *device, const AddOp *op) {
    const double start = clock_seconds();
    inner_of(device)->add(inner_of(device), op);
    finish_op(device, OP_ADD, start);
}

static void send_rows(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox) {
    const double start = clock_seconds();
    inner_of(device)->send(inner_of(device), buffer, bytes, outbox);
    finish_op(device, OP_EXCHANGE, start);
}

static void receive_rows(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer) {
    const double start = clock_seconds();
    inner_of(device)->receive(inner_of(device), outbox, bytes, buffer);
    finish_op(device, OP_EXCHANGE, start);
}

static void gather_outputs(Device *device, const DeviceBuffer *input, int width, DeviceBuffer *output) {
    const double start = clock_seconds();
    inner_of(device)->gather_outputs(inner_of(device), input, width, output);
    finish_op(device, OP_GATHER, start);
}

static void select_best(Device *device, const TopKOp *op) {
    const double start = clock_seconds();
    inner_of(device)->top_k(inner_of(device), op);
    finish_op(device, OP_TOP_K, start);
}

static void submit(Device *device) {
    Profile *profile = (Profile *)device;
    if (waits_for_ops(profile)) // every op has run already
        return;
    profile->inner->submit(profile->inner);
    profile->submitted = clock_seconds();
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    Profile *profile = (Profile *)device;
    const void *contents = profile->inner->wait(profile->inner, result, bytes, err);
    if (profile->step)
        log_pass(profile);
    if (profile->window)
        add_to_window(profile);
    profile->step = NULL;
    if (!profile->failure.code)
        return contents;
    *err = profile->failure;
    profile->failure.code = ERROR_NONE;
    return NULL;
}

static int costliest_first(const void *a, const void *b) {
    const double first = ((const ShapeCost *)a)->total, second = ((const ShapeCost *)b)->total;
    return (first < second) - (first > second);
}

static void log_shape(const ShapeCost *cost, bool timed) {
    const Shape *shape = &cost->shape;
    Buffer outputs = {0};
    describe_outputs(shape, &outputs);
    buffer_printf(&outputs, ": %lld calls", (long long)cost->count);
    if (timed)
        buffer_printf(&outputs, ", %.3f ms, %.1f us each", 1e3 * cost->total, 1e6 * cost->total / (double)cost->count);
    log_line(LOG_INFO, "profile: matmul, %d rows, %d columns, outputs %s", shape->rows, shape->columns,
             buffer_string(&outputs));
    buffer_free(&outputs);
}

static void close_device(Device *device) {
    Profile *profile = (Profile *)device;
    if (profile->shapes)
        qsort(profile->shapes, profile->shape_count, sizeof *profile->shapes, costliest_first);
    for (size_t i = 0; profile->shapes && i < profile->shape_count; i++)
        log_shape(&profile->shapes[i], profile->settings.times_ops);
    for (Matrix *older; profile->newest; profile->newest = older) {
        older = profile->newest->older;
        free(profile->newest);
    }
    profile->inner->close(profile->inner);
    free(profile->shapes);
    free(profile);
}

Device *profile_wrap(Device *inner, ProfileSettings settings) {
    const bool watches = settings.times_ops || settings.counts_shapes || settings.crane_window || settings.op_times;
    Profile *profile = inner && watches ? calloc(1, sizeof *profile) : NULL;
    if (!profile)
        return inner;
    profile->inner = inner;
    profile->settings = settings;
    profile->device = (Device){
        .unfused_gdn = inner->unfused_gdn,
        .new_buffer = new_buffer,
        .new_matrix = new_matrix,
        .new_outbox = new_outbox,
        .reserve = reserve,
        .close = close_device,
        .matrix_bytes = matrix_bytes,
        .scratch_bytes = scratch_bytes,
        .copy = copy_within,
        .read = read_buffer,
        .write = write_buffer,
        .begin = begin,
        .embed = embed,
        .rotations = rotations,
        .matmul = matmul,
        .experts = experts,
        .attention = attention,
        .gdn = gdn,
        .place = place,
        .shift = shift,
        .convolve = convolve,
        .add = add,
        .send = send_rows,
        .receive = receive_rows,
        .gather_outputs = gather_outputs,
        .top_k = select_best,
        .submit = submit,
        .wait = wait_for,
        .measure = measure,
    };
    return &profile->device;
}
