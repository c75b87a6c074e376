// The GDN op against the reference.
#include "device/check/mixer.h"
#include "device/check/reference.h"

static const float EPSILON = 1e-6f;
static const double GDN_ERROR = 5e-5;

enum { QKV, GATE, ALPHA, BETA };
enum { CONV, DECAY_RATE, DT_BIAS, NORM };

static void queue(Rig *rig, const void *config, const MixerBuffers *buffers) {
    const GdnOp op = {
        .config = *(const GdnConfig *)config,
        .qkv = buffers->inputs[QKV],
        .gate = buffers->inputs[GATE],
        .alpha = buffers->inputs[ALPHA],
        .beta = buffers->inputs[BETA],
        .conv = buffers->constants[CONV],
        .decay_rate = buffers->constants[DECAY_RATE],
        .dt_bias = buffers->constants[DT_BIAS],
        .norm = buffers->constants[NORM],
        .epsilon = EPSILON,
        .states = buffers->state,
        .journals = buffers->journals,
        .output = buffers->output,
    };
    rig_queue(rig, (Op){OP_GDN, .gdn = op});
}

static MixerArray random_array(Rig *rig, int rows, int width, float centre, float spread) {
    return (MixerArray){rig_random(rig, (size_t)rows * width, centre, spread), width, false};
}

Mixer random_gdn_mixer(Rig *rig, const GdnConfig *config, MixerRun run) {
    const int heads = config->value_heads, width = heads * config->value_dim, channels = gdn_channels(config);
    const int rows = run.rows + SECOND_ROWS;
    double *want = rig_allocate(rig, sizeof *want * rows * width);
    Mixer mixer = {
        .run = run,
        .limits = {.gdn = *config},
        .config = config,
        .queue = queue,
        .state_bytes = gdn_state_bytes(config),
        .journal_floats = gdn_journal_entry(config).floats,
        .width = width,
        .want = want,
        .error = GDN_ERROR,
    };
    mixer.inputs[QKV] = random_array(rig, rows, channels, 0, 1);
    mixer.inputs[GATE] = random_array(rig, rows, width, 0, 1);
    mixer.inputs[ALPHA] = random_array(rig, rows, heads, 0, 1);
    mixer.inputs[BETA] = random_array(rig, rows, heads, 0, 1);
    mixer.constants[CONV] = random_array(rig, 1, config->conv_taps * channels, 0, 1);
    mixer.constants[DECAY_RATE] = random_array(rig, 1, heads, -0.3f, 0.29f);
    mixer.constants[DT_BIAS] = random_array(rig, 1, heads, 0, 1);
    mixer.constants[NORM] = random_array(rig, 1, config->value_dim, 0, 1);
    for (int first = 0; first <= run.rows; first += run.rows) {
        const ReferenceGdn op = {
            .config = config,
            .qkv = mixer.inputs[QKV].values + first * channels,
            .gate = mixer.inputs[GATE].values + first * width,
            .alpha = mixer.inputs[ALPHA].values + first * heads,
            .beta = mixer.inputs[BETA].values + first * heads,
            .conv = mixer.constants[CONV].values,
            .decay_rate = mixer.constants[DECAY_RATE].values,
            .dt_bias = mixer.constants[DT_BIAS].values,
            .norm = mixer.constants[NORM].values,
            .epsilon = EPSILON,
            .rows = first ? SECOND_ROWS : run.rows,
        };
        if (!reference_gdn(&op, want + first * width))
            rig_out_of_memory(rig);
    }
    rig_subject(rig, "GDN%s, %d rows, %d key heads of %d, %d value heads of %d, %d taps", run.plain ? " op by op" : "",
                run.rows, config->key_heads, config->key_dim, heads, config->value_dim, config->conv_taps);
    return mixer;
}

void check_gdn(Rig *rig, GdnConfig config, MixerRun run) {
    const Mixer mixer = random_gdn_mixer(rig, &config, run);
    check_mixer(rig, &mixer);
}
