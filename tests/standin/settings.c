#include "settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reject(const char *variable, const char *word) {
    fprintf(stderr, "stand-in: cannot follow '%s' in %s\n", word, variable);
    abort();
}

static bool read_number(const char *word, const char *key, uint64_t *out) {
    if (strncmp(word, key, strlen(key)) != 0)
        return false;
    char *end;
    *out = strtoull(word + strlen(key), &end, 10);
    return !*end;
}

static void read_card(PretendCard *card, char *text, int index) {
    uint64_t mebibytes = 16384;
    snprintf(card->chip, sizeof card->chip, "%s", strsep(&text, ","));
    snprintf(card->pci, sizeof card->pci, "0000:%02x:00.0", (uint8_t)(index + 1));
    for (const char *option; (option = strsep(&text, ","));) {
        if (strcmp(option, "integrated") == 0)
            card->integrated = true;
        else if (sscanf(option, "pci=%15s", card->pci) != 1 && !read_number(option, "memory=", &mebibytes))
            reject("STANDIN_CARDS", option);
    }
    card->memory = mebibytes << 20;
}

static bool read_fault(Faults *faults, const char *word) {
    return read_number(word, "allocation=", &faults->allocation) || read_number(word, "launch=", &faults->launch) ||
           read_number(word, "wait=", &faults->wait) || read_number(word, "init=", &faults->init) ||
           read_number(word, "load=", &faults->load) || read_number(word, "version=", &faults->version) ||
           read_number(word, "capture=", &faults->capture) || read_number(word, "instantiate=", &faults->instantiate) ||
           read_number(word, "stale=", &faults->stale) || sscanf(word, "wrong=%63s", faults->wrong) == 1 ||
           sscanf(word, "refused=%63s", faults->refused) == 1;
}

void settings_read(Settings *settings, const char *prefix) {
    *settings = (Settings){0};
    char text[1024], *rest;
    snprintf(text, sizeof text, "%s", getenv("STANDIN_CARDS") ?: "");
    int index = 0;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest), index++) {
        if (index == MOST_PRETEND_CARDS)
            reject("STANDIN_CARDS", word);
        if (strncmp(word, prefix, strlen(prefix)) == 0)
            read_card(&settings->cards[settings->card_count++], word, index);
    }
    snprintf(text, sizeof text, "%s", getenv("STANDIN_FAULTS") ?: "");
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        if (!read_fault(&settings->faults, word))
            reject("STANDIN_FAULTS", word);
}

void settings_keep_visible(Settings *settings, const char *list) {
    if (!list)
        return;
    const Settings all = *settings;
    settings->card_count = 0;
    for (char *end; settings->card_count < all.card_count; list = end + (*end == ',')) {
        const long index = strtol(list, &end, 10);
        if (end == list || index < 0 || index >= all.card_count)
            break;
        settings->cards[settings->card_count++] = all.cards[index];
    }
}

void counts_write(const Counts *counts) {
    const char *path = getenv("STANDIN_COUNTS");
    FILE *file = path ? fopen(path, "we") : NULL;
    if (!file)
        return;
    fprintf(file,
            "{\"launches\": %" PRIu64 ", \"graph_launches\": %" PRIu64 ", \"graph_kernels\": %" PRIu64
            ", \"graphs\": %" PRIu64 ", \"waits\": %" PRIu64 ", \"allocations\": %" PRIu64
            ", \"bytes_to_host\": %" PRIu64 ", \"bytes_to_device\": %" PRIu64 ", \"overlaps\": %" PRIu64 "}\n",
            counts->launches, counts->graph_launches, counts->graph_kernels, counts->graphs, counts->waits,
            counts->allocations, counts->bytes_to_host, counts->bytes_to_device, counts->overlaps);
    fclose(file);
}
