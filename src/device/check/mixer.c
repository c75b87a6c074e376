#include "device/check/mixer.h"

#include <stdio.h>
#include <string.h>

enum { FOLLOWER_OUTPUTS = 5, SEQUENCES = 2, DRAFTS = 5 };
enum { RESUMED_STATE = SEQUENCES, SNAPSHOT_STATE, COPIED_STATE, STATES }; // after the sequences' own

typedef struct {
    Cursor cursor;
    int first_row, rows; // in the mixer's arrays
    int cached;          // positions that its pages hold already
    int snapshot_at;     // the state before this position is saved, if it is not 0
} Sequence;

typedef struct {
    float *outputs, *products; // for the rows of both sequences
} Results;

// A mixer on one device.
typedef struct {
    Rig *rig;
    const Mixer *mixer;
    const DeviceMatrix *matrix;
    MixerBuffers buffers;
    DeviceBuffer *inputs[MIXER_ARRAYS], *product;
    float *staged[MIXER_ARRAYS];
    int *sources; // the mixer's row for each of the step's
    Sequence sequences[SEQUENCES];
    int pages; // that the sequences have. The one after them is never written, and so holds NaN.
} Feed;

static int total_rows(const Mixer *mixer) {
    return mixer->run.rows + SECOND_ROWS;
}

static Results new_results(Rig *rig, const Mixer *mixer) {
    return (Results){rig_allocate(rig, sizeof(float) * total_rows(mixer) * mixer->width),
                     rig_allocate(rig, sizeof(float) * total_rows(mixer) * FOLLOWER_OUTPUTS)};
}

// Only an op with a journal takes drafts, and its plain variant need not.
static bool takes_drafts(const Feed *feed) {
    return feed->mixer->journal_floats && !feed->rig->device->plain_ops;
}

static Feed open_feed(Rig *rig, const Mixer *mixer, const Weights *follower) {
    const int first_pages = DIVIDE_UP(mixer->run.rows, PAGE_TOKENS);
    const int pages = first_pages + DIVIDE_UP(SECOND_ROWS, PAGE_TOKENS);
    const size_t rows = (size_t)total_rows(mixer);
    DeviceLimits limits = mixer->limits;
    limits.rows = total_rows(mixer);
    limits.columns = mixer->width;
    limits.context = mixer->run.rows;
    limits.output_rows = SEQUENCES;
    limits.pages = 2 * pages;
    rig_open(rig, limits);
    rig->device->plain_ops |= mixer->run.plain ? UINT32_MAX : 0;

    Feed feed = {rig, mixer, .matrix = rig_matrix(rig, follower), .pages = pages};
    feed.sources = rig_allocate(rig, sizeof *feed.sources * rows);
    for (int i = 0; i < MIXER_ARRAYS; i++) {
        const size_t count = rows * mixer->inputs[i].width;
        feed.buffers.inputs[i] = feed.inputs[i] = rig_output(rig, count);
        feed.staged[i] = rig_allocate(rig, sizeof(float) * count);
        feed.buffers.constants[i] = rig_upload(rig, mixer->constants[i].values, (size_t)mixer->constants[i].width);
    }
    feed.buffers.state =
        rig_output(rig, (mixer->page_bytes * (pages + 1) + mixer->state_bytes * STATES) / sizeof(float));
    feed.buffers.rotations = rig_output(rig, rows * mixer->rotation_floats);
    feed.buffers.output = rig_output(rig, rows * mixer->width);
    if (takes_drafts(&feed))
        feed.buffers.journals = (Journals){rig_output(rig, (size_t)SEQUENCES * DRAFTS * mixer->journal_floats), DRAFTS};
    feed.product = rig_output(rig, rows * FOLLOWER_OUTPUTS);

    int32_t *table = rig_allocate(rig, sizeof *table * pages);
    for (int i = 0; i < pages; i++)
        table[i] = i % 2 ? i / 2 : pages - 1 - i / 2; // scattered, as in a pool that has been used
    feed.sequences[0] = (Sequence){{0, table, NO_STATE, .write_state = 1}, .rows = mixer->run.rows};
    feed.sequences[1] =
        (Sequence){{0, table + first_pages, NO_STATE, .write_state = 0}, mixer->run.rows, .rows = SECOND_ROWS};
    return feed;
}

static bool finished(const Sequence *sequence) {
    return sequence->cursor.position == sequence->rows;
}

// A sliding layer has no use for the ordinary table, for what that has cached, or for the pages before its window.
static void spoil_all_but_the_window(const Feed *feed, Span *span) {
    int32_t *tables = feed->rig->step->pages;
    const int end = span->first_position + span->row_count;
    const int hidden = visible_first((Visibility){.window = feed->mixer->window}, span->first_position) / PAGE_TOKENS;
    span->first_new_position = end;
    for (int page = 0; page < DIVIDE_UP(end, PAGE_TOKENS); page++)
        tables[span->first_page + page] = feed->pages;
    for (int page = 0; page < hidden; page++)
        tables[span->first_window_page + page] = feed->pages;
}

// Adds up to `most` of the sequence's next rows to the step.
static void add_span(Feed *feed, Sequence *sequence, int most) {
    Step *step = feed->rig->step;
    const int position = sequence->cursor.position, rows = MIN(most, sequence->rows - position);
    if (rows == 0)
        return;
    if (feed->mixer->window)
        sequence->cursor.window_pages = sequence->cursor.pages;
    const int first = step_add_span(step, &sequence->cursor, feed->rig->counting, rows);
    step->spans[step->span_count - 1].first_new_position = MAX(position, sequence->cached);
    if (feed->mixer->window)
        spoil_all_but_the_window(feed, &step->spans[step->span_count - 1]);
    for (int i = 0; i < rows; i++) {
        const int source = feed->sources[first + i] = sequence->first_row + position + i;
        if (position + i + 1 == sequence->snapshot_at)
            step->rows[first + i].save_state = SNAPSHOT_STATE;
        for (int j = 0; j < MIXER_ARRAYS && feed->mixer->inputs[j].values; j++) {
            const MixerArray *input = &feed->mixer->inputs[j];
            float *staged = feed->staged[j] + (first + i) * input->width;
            if (input->cached && position + i < sequence->cached)
                memset(staged, 0xff, sizeof *staged * input->width);
            else
                memcpy(staged, input->values + source * input->width, sizeof *staged * input->width);
        }
    }
}

// Runs the op, and a matmul of its output, on the spans that were added.
static void run_step(Feed *feed, const Results *results) {
    Rig *rig = feed->rig;
    const Mixer *mixer = feed->mixer;
    const size_t rows = (size_t)rig->step->row_count, width = (size_t)mixer->width;
    for (int i = 0; i < MIXER_ARRAYS && mixer->inputs[i].values; i++)
        rig->device->write(rig->device, feed->inputs[i], 0, feed->staged[i],
                           sizeof(float) * rows * mixer->inputs[i].width);
    rig_poison(rig, feed->buffers.output, rows * width);
    rig_poison(rig, feed->product, rows * FOLLOWER_OUTPUTS);
    rig_begin(rig);
    mixer->queue(rig, mixer->config, &feed->buffers);
    rig_queue(rig,
              (Op){OP_MATMUL, .matmul = {feed->buffers.output, .products = {{feed->matrix, feed->product, NULL}}}});
    rig_finish(rig, NULL, 0);

    const float *outputs = rig_read(rig, feed->buffers.output, rows * width);
    const float *products = rig_read(rig, feed->product, rows * FOLLOWER_OUTPUTS);
    for (size_t row = 0; row < rows; row++) {
        memcpy(results->outputs + feed->sources[row] * width, outputs + row * width, sizeof *outputs * width);
        memcpy(results->products + feed->sources[row] * FOLLOWER_OUTPUTS, products + row * FOLLOWER_OUTPUTS,
               sizeof *products * FOLLOWER_OUTPUTS);
    }
    step_clear(rig->step);
}

static void run_alone(Feed *feed, Sequence *sequence, const Results *results) {
    add_span(feed, sequence, sequence->rows);
    run_step(feed, results);
}

static void run_side_by_side(Feed *feed, const Results *results) {
    const int *cuts = feed->mixer->run.cuts;
    for (int i = 0; !finished(&feed->sequences[0]) || !finished(&feed->sequences[1]); i = cuts[i + 1] ? i + 1 : 0) {
        // They take turns to come first.
        add_span(feed, &feed->sequences[i % 2], i % 2 ? 5 : cuts[i]);
        add_span(feed, &feed->sequences[1 - i % 2], i % 2 ? cuts[i] : 1);
        run_step(feed, results);
    }
}

// Rejected drafts are the right rows too, so a state that kept one would see it twice.
static void run_in_rounds(Feed *feed, const Results *results) {
    static const int ACCEPTED[] = {2, DRAFTS, 0, 1, 4};
    for (int i = 0; i < SEQUENCES; i++)
        feed->sequences[i].cursor = (Cursor){0, feed->sequences[i].cursor.pages, NO_STATE, i, .journal = 1 - i};
    for (int round = 0; !finished(&feed->sequences[0]) || !finished(&feed->sequences[1]); round++) {
        int drafts[SEQUENCES] = {0};
        for (int i = 0; i < SEQUENCES; i++) {
            Sequence *sequence = &feed->sequences[i];
            if (finished(sequence))
                continue;
            drafts[i] = MIN(DRAFTS, sequence->rows - sequence->cursor.position - 1);
            add_span(feed, sequence, 1 + drafts[i] + (round == 3)); // once with a row before the anchor
            step_mark_drafts(feed->rig->step, &sequence->cursor, drafts[i]);
        }
        run_step(feed, results);
        for (int i = 0; i < SEQUENCES; i++)
            cursor_accept(&feed->sequences[i].cursor, MIN(drafts[i], ACCEPTED[(round + i) % COUNT_OF(ACCEPTED)]));
    }
}

static void expect_same(const Feed *feed, const char *how, const Results *got, const Results *want) {
    char of_products[128];
    snprintf(of_products, sizeof of_products, "%s, in the matmul that follows", how);
    rig_expect_same(feed->rig, how, got->outputs, want->outputs, total_rows(feed->mixer), feed->mixer->width);
    rig_expect_same(feed->rig, of_products, got->products, want->products, total_rows(feed->mixer), FOLLOWER_OUTPUTS);
}

// Runs the first sequence's last rows again, over its own pages, or from a recurrent state.
static void resume(Feed *feed, int state, const Results *results, const Results *want) {
    Sequence resumed = feed->sequences[0];
    resumed.cursor = (Cursor){resumed.snapshot_at, resumed.cursor.pages, state, .write_state = RESUMED_STATE};
    resumed.cached = resumed.rows - 1;
    run_alone(feed, &resumed, results);
    expect_same(feed, "rows differ when resumed", results, want);
}

void check_mixer(Rig *rig, const Mixer *mixer) {
    const bool suits = mixer->width % weight_type_info(mixer->run.follower)->block_weights == 0;
    const Weights follower =
        rig_weights(rig, suits ? mixer->run.follower : WEIGHT_F16, FOLLOWER_OUTPUTS, mixer->width, RANDOM_BYTES);
    const Results whole = new_results(rig, mixer), pieces = new_results(rig, mixer);

    Feed feed = open_feed(rig, mixer, &follower);
    for (int i = 0; i < SEQUENCES; i++)
        run_alone(&feed, &feed.sequences[i], &whole);
    for (size_t i = 0; i < (size_t)total_rows(mixer) * mixer->width; i++)
        rig_expect_near(rig, i, mixer->width, whole.outputs[i], mixer->want[i], mixer->error);

    feed = open_feed(rig, mixer, &follower);
    feed.sequences[0].snapshot_at = mixer->run.rows - 3;
    run_side_by_side(&feed, &pieces);
    expect_same(&feed, "rows differ when cut up and beside others", &pieces, &whole);
    resume(&feed, SNAPSHOT_STATE, &pieces, &whole);
    if (mixer->state_bytes) { // the copy shows that reading the snapshot left it as it was
        rig->device->copy(rig->device, feed.buffers.state, SNAPSHOT_STATE * mixer->state_bytes,
                          COPIED_STATE * mixer->state_bytes, mixer->state_bytes);
        resume(&feed, COPIED_STATE, &pieces, &whole);
    }
    if (takes_drafts(&feed)) {
        run_in_rounds(&feed, &pieces);
        expect_same(&feed, "rows differ when drafted and replayed", &pieces, &whole);
    }

    char op[sizeof rig->subject];
    memcpy(op, rig->subject, sizeof op);
    rig_subject(rig, "matmul, %s, after %s", weight_type_info(follower.type)->name, op);
    expect_rounded_product(rig, &follower, whole.outputs, total_rows(mixer), whole.products, 6);
}
