#include "settings.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "report.h"

static Settings the_settings;

static uint64_t number_in(const char *variable) {
    return strtoull(getenv(variable) ?: "0", NULL, 10);
}

static void read_settings(void) {
    Settings *s = &the_settings;
    const char *counts = getenv("SIMCARD_COUNTS");
    *s = (Settings){
        .root = getenv("HERON_SYSTEM_ROOT") ?: "",
        .copy_delay_ns = number_in("SIMCARD_COPY_DELAY_MS") * 1000000,
        .page_fault_file = getenv("SIMCARD_PAGE_FAULT"),
        .counts = counts ? fopen(counts, "we") : NULL,
        .sample = number_in("SIMCARD_SAMPLE"),
        .sample_from_bytes = number_in("SIMCARD_SAMPLE_FROM_MIB") << 20,
        .whole_kernels = getenv("SIMCARD_WHOLE_KERNELS") ?: "",
    };
    if (counts && !s->counts)
        report("cannot write %s", counts);
    // Each card is four numbers: its gpu_id, the bytes of its pool, its major version, and 1 if it is integrated.
    for (char *at = getenv("SIMCARD_CARDS"); at && *at && s->card_count < MOST_CARDS;) {
        Card *card = &s->cards[s->card_count++];
        card->gpu_id = strtoull(at, &at, 10);
        card->pool_bytes = strtoull(at, &at, 10);
        card->is_rdna4 = strtoull(at, &at, 10) == 12;
        card->is_integrated = strtoull(at, &at, 10);
    }
}

const Settings *settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &the_settings;
}

int card_with_id(uint64_t gpu_id) {
    for (int card = 0; card < settings()->card_count; card++)
        if (settings()->cards[card].gpu_id == gpu_id)
            return card;
    report("no card has the id %" PRIu64, gpu_id);
}
