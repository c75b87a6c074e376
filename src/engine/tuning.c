// A kept tuning is a JSON file that is named by a hash of the chip, the driver and the build. One that cannot be read
// is only a reason to tune again.
#include "engine/tuning.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/log.h"
#include "base/new_file.h"
#include "engine/identity.h"

enum { FORMAT_VERSION = 1 };

// Then the trial in hand ends, which leaves a first load's tuning within half a minute.
static const double SECONDS_AT_LOAD = 25;

// False if there is no cache to keep it in, or nothing to tell this build from others by.
static bool find_path(const Driver *card, char path[PATH_MAX]) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool has_caches = caches && *caches == '/';
    struct utsname system;
    Buffer facts = {0};
    Error ignored;
    bool ok = (has_caches || (home && *home)) && uname(&system) == 0 && identity_of_build(&facts, &ignored);
    if (ok) {
        buffer_printf(&facts, "%s %s %s", card->info.name, card->info.runtime, system.release);
        ok = !facts.failed && snprintf(path, PATH_MAX, "%s%s/heron/tuning/%s-%016" PRIx64 ".json",
                                       has_caches ? caches : home, has_caches ? "" : "/.cache", card->info.chip,
                                       (uint64_t)XXH3_64bits(facts.data, facts.length)) < PATH_MAX;
    }
    buffer_free(&facts);
    return ok;
}

typedef struct {
    char text[48];
} Setting;

static Setting setting_of(Knob knob, int index) {
    Setting setting;
    snprintf(setting.text, sizeof setting.text, "%s=%d", KNOBS[knob].name, KNOBS[knob].values[index]);
    return setting;
}

static Tuning read_kept(const Driver *card) {
    Tuning tuning = {variants_plain(), .knobs_tuned = 0};
    char path[PATH_MAX];
    Error ignored;
    json_object *kept = find_path(card, path) ? json_read_file(path, &ignored) : NULL;
    if (json_object_get_int(json_member(kept, "version")) == FORMAT_VERSION) {
        const char *chosen = json_member_string(kept, "chosen");
        const int tuned = json_object_get_int(json_member(kept, "knobs_tuned"));
        Variants variants = variants_plain();
        if (chosen && tuned > 0 && tuned <= KNOB_COUNT && variants_parse(chosen, card->info.chip, &variants, &ignored))
            tuning = (Tuning){variants, .knobs_tuned = tuned};
        for (Knob knob = 0; knob < KNOB_COUNT; knob++)
            for (int i = 1; i < KNOBS[knob].count; i++) {
                Verdict *verdict = &tuning.verdicts[knob][i];
                const char *fault = json_member_string(json_member(kept, "dropped"), setting_of(knob, i).text);
                snprintf(verdict->fault, sizeof verdict->fault, "%s", fault ?: "");
            }
    }
    json_object_put(kept);
    return tuning;
}

static bool write_tuning(const Tuning *tuning, Buffer *out) {
    json_object *root = NULL, *dropped = NULL;
    Buffer chosen = {0};
    variants_write(&tuning->chosen, &chosen);
    bool ok = !chosen.failed && json_set(&root, "version", json_object_new_int(FORMAT_VERSION)) &&
              json_set(&root, "knobs_tuned", json_object_new_int(tuning->knobs_tuned)) &&
              json_set(&root, "chosen", json_object_new_string(buffer_string(&chosen)));
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int i = 1; ok && i < KNOBS[knob].count; i++)
            ok = !*tuning->verdicts[knob][i].fault ||
                 json_set(&dropped, setting_of(knob, i).text, json_object_new_string(tuning->verdicts[knob][i].fault));
    ok = (!dropped || json_set(&root, "dropped", dropped)) && ok;
    json_write(root, out);
    json_object_put(root);
    buffer_free(&chosen);
    return ok && !out->failed;
}

static void keep(const Driver *card, const Tuning *tuning) {
    char path[PATH_MAX];
    if (!find_path(card, path))
        return;
    Buffer text = {0};
    NewFile file;
    Error err;
    path_make_parents(path, 0700); // if that fails, so does creating the file, which says why
    unlink(path);
    bool ok = (write_tuning(tuning, &text) || FAIL_MEMORY(&err)) && new_file_create(&file, path, text.length, &err);
    if (ok) {
        ok = new_file_write_at(&file, 0, text.data, text.length, &err) && new_file_publish(&file, &err);
        new_file_close(&file);
    }
    if (!ok && !path_exists(path)) // another process may have got there first
        log_line(LOG_WARNING, "the tuning is not kept, so the next start repeats it: %s", err.message);
    buffer_free(&text);
}

static void warn_of_dropped(const Driver *card, const Tuning *tuning) {
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int i = 1; i < KNOBS[knob].count; i++)
            if (*tuning->verdicts[knob][i].fault && !*tuning->verdicts[knob][i - 1].fault)
                log_line(LOG_WARNING,
                         "%s runs without the variant %s, since %s; please report what 'heron doctor' prints",
                         card->info.label, setting_of(knob, i).text, tuning->verdicts[knob][i].fault);
}

static int count_dropped(const Tuning *tuning) {
    int count = 0;
    for (Knob knob = 0; knob < KNOB_COUNT; knob++)
        for (int i = 0; i < KNOBS[knob].count; i++)
            count += *tuning->verdicts[knob][i].fault != 0;
    return count;
}

// A failure replaces what was kept only if it has found a variant to leave out.
static bool tune(Hardware *hardware, double seconds, Tuning *tuning, Error *err) {
    const CheckTarget target = hardware_check_target(hardware);
    const int dropped = count_dropped(tuning);
    const bool ok = tuner_run(&target, hardware->driver, seconds, tuning, err);
    if (ok || count_dropped(tuning) > dropped)
        keep(hardware->driver, tuning);
    return ok;
}

bool tuning_repeat(Hardware *hardware, Tuning *out, Error *err) {
    *out = read_kept(hardware->driver);
    out->chosen = variants_plain();
    out->knobs_tuned = 0;
    return tune(hardware, INFINITY, out, err);
}

bool tuning_settle(Hardware *hardware, Error *err) {
    Driver *card = hardware->driver;
    if (card->has_variants)
        return true;
    Tuning tuning = read_kept(card);
    const bool is_kept = tuning.knobs_tuned == KNOB_COUNT;
    if (!is_kept) {
        log_line(LOG_INFO,
                 "%s is new to this build or driver, so its kernels are timed once, for up to 30 s "
                 "(HERON_GPU_VARIANTS=plain skips that, and is slower)",
                 card->info.label);
        if (!tune(hardware, SECONDS_AT_LOAD, &tuning, err))
            return FAIL_IN(err, "tuning failed (try again, or with HERON_GPU_VARIANTS=plain)");
    }
    card->variants = tuning.chosen;
    card->has_variants = true;
    warn_of_dropped(card, &tuning);
    if (tuning.knobs_tuned < KNOB_COUNT)
        log_line(
            LOG_WARNING,
            "%s ran out of time for tuning, so some of its kernels are the plain, slower ones until the next start",
            card->info.label);
    Buffer chosen = {0};
    variants_write(&tuning.chosen, &chosen);
    if (!is_kept)
        log_line(LOG_INFO, "tuned %s: %s", card->info.label, buffer_string(&chosen));
    buffer_free(&chosen);
    return true;
}
