#include "device/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

typedef struct {
    int count;
    double submitting, waiting; // seconds
} Cost;

// The shape of one matmul op, whose products cannot be timed apart. It has no padding, so memcmp compares it.
typedef struct {
    int rows, columns;
    int outputs[MAX_PRODUCTS], types[MAX_PRODUCTS];
} MatmulShape;

typedef struct {
    MatmulShape shape;
    int64_t count;
    double total; // seconds if ops are timed, and otherwise multiply-adds
} ShapeCost;

typedef struct Profile {
    Device unwatched; // the device's own functions
    OpImpl ops[OP_KINDS];
    ProfileSettings settings;
    const Step *step;      // NULL between passes
    int rows, output_rows; // of the step, which may have changed by the time that it is waited for
    int64_t passes;
    Cost costs[COST_KINDS]; // in this pass
    Error failure;          // of a wait that the caller did not ask for
    PassTotals decode, prefill;
    PassTotals *totals;      // that the pass under way belongs to; NULL between passes
    double begun, submitted; // clock times in the pass under way
    ShapeCost *shapes;       // sorted by their bytes
    size_t shape_count, shape_capacity;
} Profile;

const char *cost_name(int kind) {
    return kind == COST_EXCHANGE ? "exchange" : op_name((OpKind)kind);
}

static void add_to_totals(Profile *profile) {
    PassTotals *totals = profile->totals;
    totals->enqueue += profile->submitted - profile->begun;
    totals->wall += clock_seconds() - profile->begun;
    if (++totals->passes == profile->settings.passes_a_report) {
        profile->settings.report_passes(totals);
        *totals = (PassTotals){.decodes = totals->decodes};
    }
    profile->totals = NULL;
}

static void log_pass(Profile *profile) {
    if (!profile->settings.times_ops)
        return;
    Buffer ops = {0};
    Cost total = {0};
    for (int kind = 0; kind < COST_KINDS; kind++) {
        const Cost *cost = &profile->costs[kind];
        if (cost->count)
            buffer_printf(&ops, "; %s x%d %.3f + %.3f", cost_name(kind), cost->count, 1e3 * cost->submitting,
                          1e3 * cost->waiting);
        total.submitting += cost->submitting;
        total.waiting += cost->waiting;
    }
    log_line(LOG_INFO, "profile: pass %lld, %d rows, %d output rows: submit %.3f + device %.3f ms%s",
             (long long)++profile->passes, profile->rows, profile->output_rows, 1e3 * total.submitting,
             1e3 * total.waiting, buffer_string(&ops));
    buffer_free(&ops);
}

static void begin(Device *device, const Step *step) {
    Profile *profile = device->profile;
    if (profile->step) // a drafter follows its target with no wait between
        log_pass(profile);
    if (profile->settings.report_passes && !profile->totals) {
        profile->totals = step->output_count == step->row_count ? &profile->decode : &profile->prefill;
        profile->totals->rows += step->row_count;
        profile->begun = profile->submitted = clock_seconds();
    }
    profile->step = step;
    profile->rows = step->row_count;
    profile->output_rows = step->output_count;
    memset(profile->costs, 0, sizeof profile->costs);
    profile->unwatched.begin(device, step);
}

static bool is_recording(const Profile *profile) {
    return profile->settings.op_times && profile->settings.op_times->recording;
}

static bool waits_for_ops(const Profile *profile) {
    return profile->settings.times_ops || is_recording(profile);
}

// If ops are timed, runs what has just been queued. Returns the seconds since `start`.
static double charge(Device *device, int kind, double start) {
    Profile *profile = device->profile;
    Error err;
    if (waits_for_ops(profile))
        profile->unwatched.submit(device);
    const double submitted = profile->submitted = clock_seconds();
    if (profile->totals)
        profile->totals->ops[kind] += submitted - start;
    if (!waits_for_ops(profile))
        return submitted - start;
    if (!profile->unwatched.wait(device, NULL, 0, &err) && !profile->failure.code)
        profile->failure = err;
    const double end = clock_seconds();
    profile->costs[kind].count++;
    profile->costs[kind].submitting += submitted - start;
    profile->costs[kind].waiting += end - submitted;
    return end - start;
}

static MatmulShape shape_of(const MatmulOp *op, const Step *step) {
    MatmulShape shape = {.rows = op_rows(step, op->output_rows_only), .columns = op->products[0].weights->columns};
    for (int i = 0; i < matmul_product_count(op); i++) {
        shape.outputs[i] = matmul_output_width(op, i);
        shape.types[i] = (int)op->products[i].weights->type;
    }
    return shape;
}

static int compare_shapes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(MatmulShape));
}

// Out of memory, a new shape goes uncounted.
static void count_shape(Profile *profile, MatmulShape shape, double amount) {
    ShapeCost *cost =
        profile->shapes ? bsearch(&shape, profile->shapes, profile->shape_count, sizeof *cost, compare_shapes) : NULL;
    if (cost) {
        cost->count++;
        cost->total += amount;
    } else if (ARRAY_RESERVE(profile->shapes, profile->shape_capacity, profile->shape_count + 1) && profile->shapes) {
        profile->shapes[profile->shape_count++] = (ShapeCost){shape, 1, amount};
        qsort(profile->shapes, profile->shape_count, sizeof *cost, compare_shapes);
    }
}

static void describe_outputs(const MatmulShape *shape, Buffer *out) {
    for (int i = 0; i < MAX_PRODUCTS && shape->outputs[i]; i++)
        buffer_printf(out, "%s%d %s", i ? " + " : "", shape->outputs[i],
                      weight_type_info((uint32_t)shape->types[i])->name);
}

// Matmuls and mixtures are recorded by their shapes, and other ops by their kind alone.
static void record(const Profile *profile, const Op *op, int rows, double seconds) {
    Buffer label = {0};
    buffer_printf(&label, "%s", op_name(op->kind));
    if (op->kind == OP_MATMUL) {
        const MatmulShape shape = shape_of(&op->matmul, profile->step);
        buffer_printf(&label, " %d x %d to ", rows, shape.columns);
        describe_outputs(&shape, &label);
    } else if (op->kind == OP_EXPERTS) {
        buffer_printf(&label, ", %d x %d of %d", rows, op->experts.config.used, op->experts.config.count);
    }
    op_times_add(profile->settings.op_times, buffer_string(&label), seconds, op_work(op, profile->step));
    buffer_free(&label);
}

static void run_op(Device *device, const Op *op) {
    Profile *profile = device->profile;
    const ProfileSettings *settings = &profile->settings;
    const double start = clock_seconds();
    profile->unwatched.ops[op->kind].run(device, op);
    const double seconds = charge(device, (int)op->kind, start);
    const int rows = op_rows(profile->step, (op->kind == OP_MATMUL && op->matmul.output_rows_only) ||
                                                (op->kind == OP_EXPERTS && op->experts.output_rows_only));
    if (rows && is_recording(profile))
        record(profile, op, rows, seconds);
    if (rows && op->kind == OP_MATMUL && (settings->times_ops || settings->counts_shapes))
        count_shape(profile, shape_of(&op->matmul, profile->step),
                    settings->times_ops ? seconds : op_work(op, profile->step).multiply_adds);
}

static void charge_exchange(Device *device, double start) {
    const double seconds = charge(device, COST_EXCHANGE, start);
    if (is_recording(device->profile))
        op_times_add(device->profile->settings.op_times, cost_name(COST_EXCHANGE), seconds, (Work){0});
}

static void send_rows(Device *device, const DeviceBuffer *buffer, size_t bytes, const Outbox *outbox) {
    const double start = clock_seconds();
    device->profile->unwatched.send(device, buffer, bytes, outbox);
    charge_exchange(device, start);
}

static void receive_rows(Device *device, const Outbox *outbox, size_t bytes, DeviceBuffer *buffer) {
    const double start = clock_seconds();
    device->profile->unwatched.receive(device, outbox, bytes, buffer);
    charge_exchange(device, start);
}

static void submit(Device *device) {
    Profile *profile = device->profile;
    if (waits_for_ops(profile)) // every op has run already
        return;
    profile->unwatched.submit(device);
    profile->submitted = clock_seconds();
}

static const void *wait_for(Device *device, const DeviceBuffer *result, size_t bytes, Error *err) {
    Profile *profile = device->profile;
    const void *contents = profile->unwatched.wait(device, result, bytes, err);
    if (profile->step)
        log_pass(profile);
    if (profile->totals)
        add_to_totals(profile);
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
    const MatmulShape *shape = &cost->shape;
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
    Profile *profile = device->profile;
    if (profile->shapes)
        qsort(profile->shapes, profile->shape_count, sizeof *profile->shapes, costliest_first);
    for (size_t i = 0; profile->shapes && i < profile->shape_count; i++)
        log_shape(&profile->shapes[i], profile->settings.times_ops);
    profile->unwatched.close(device);
    free(profile->shapes);
    free(profile);
}

void profile_attach(Device *device, ProfileSettings settings) {
    const bool watches = settings.times_ops || settings.counts_shapes || settings.report_passes || settings.op_times;
    Profile *profile = watches ? malloc(sizeof *profile) : NULL;
    if (!profile)
        return;
    *profile = (Profile){.unwatched = *device, .settings = settings, .decode.decodes = true};
    for (OpKind kind = 0; kind < OP_KINDS; kind++)
        profile->ops[kind] = (OpImpl){run_op, device->ops[kind].prepare};
    device->profile = profile;
    device->ops = profile->ops;
    device->begin = begin;
    device->send = send_rows;
    device->receive = receive_rows;
    device->submit = submit;
    device->wait = wait_for;
    device->close = close_device;
}
