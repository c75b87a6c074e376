#include "engine/hardware.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/system_cores.h"
#include "base/units.h"
#include "device/cpu/cpu.h"
#include "device/gpu/choose.h"
#include "device/gpu/gpu.h"
#include "device/profile.h"
#include "engine/team.h"

// Naming a GPU is an error only on a machine that has others: one command line may serve many machines.
static bool open_card(Hardware *hardware, const char *name, Error *err) {
    Buffer reason = {0};
    Driver *card = NULL;
    bool ok = gpu_choose(name, &card, &reason, err);
    if (!ok && name) {
        Driver *other = NULL;
        Error ignored;
        ok = gpu_choose(NULL, &other, &reason, &ignored) && !other;
        if (other)
            other->close(other);
    }
    snprintf(hardware->reason, sizeof hardware->reason, "%s", buffer_string(&reason));
    buffer_free(&reason);
    if (card)
        hardware->driver = hardware->cards[hardware->card_count++] = card;
    return ok;
}

// One that is small, or nearly full, would only limit the others.
static void leave_out_cramped_cards(Hardware *hardware) {
    uint64_t most = 0;
    for (int i = 0; i < hardware->card_count; i++)
        most = MAX(most, hardware->cards[i]->info.usable_bytes);
    int kept = 0;
    for (int i = 0; i < hardware->card_count; i++) {
        Driver *card = hardware->cards[i];
        if (card->info.usable_bytes >= most / 4) {
            hardware->driver = hardware->cards[kept++] = card;
        } else {
            log_line(LOG_WARNING, "%s has room for only %s, so it is left out; name it with --device to use it",
                     card->info.label, size_text(card->info.usable_bytes).text);
            card->close(card);
        }
    }
    if (kept < hardware->card_count)
        snprintf(hardware->reason, sizeof hardware->reason, "%s, which has the most room",
                 hardware->driver->info.label);
    hardware->card_count = kept;
}

static bool make_peers(const Hardware *hardware, Error *err) {
    for (int i = 0; i < hardware->card_count; i++)
        for (int j = 0; j < hardware->card_count; j++)
            if (i != j && !hardware->cards[i]->add_peer(hardware->cards[i], hardware->cards[j], err))
                return FAIL_IN(err, "cannot use --peer-copies");
    return true;
}

static void describe_cards(Hardware *hardware, SplitMode mode) {
    Buffer name = {0}, reason = {0};
    bool alike = true;
    for (int i = 0; i < hardware->card_count; i++) {
        alike &= strcmp(hardware->cards[i]->info.name, hardware->driver->info.name) == 0;
        buffer_printf(&name, "%s%s", i ? " + " : "", hardware->cards[i]->info.name);
        buffer_printf(&reason, "%s, ", hardware->cards[i]->info.label);
    }
    if (alike)
        snprintf(hardware->name, sizeof hardware->name, "%d x %s", hardware->card_count, hardware->driver->info.name);
    else
        snprintf(hardware->name, sizeof hardware->name, "%s", buffer_string(&name));
    snprintf(hardware->reason, sizeof hardware->reason, "%ssplit by %s", buffer_string(&reason),
             mode == SPLIT_BY_TENSOR ? "tensor" : "layer");
    buffer_free(&name);
    buffer_free(&reason);
}

static bool open_cards(Hardware *hardware, const EngineOptions *options, Error *err) {
    Team team;
    if (!team_choose(options->device, &options->split, &team, err))
        return false;
    for (int i = 0; i < team.count && i == hardware->card_count; i++) {
        hardware->shares[i] = team.members[i].share;
        if (!open_card(hardware, *team.members[i].name ? team.members[i].name : NULL, err))
            return false;
    }
    if (!options->device && !options->split.has_main && hardware->shares[0] == 0)
        leave_out_cramped_cards(hardware);
    if (!hardware->driver && (options->device || options->gpu_layers))
        log_line(LOG_WARNING, "there is no GPU, so %s is ignored and the CPU runs",
                 options->device ? "--device" : "--n-gpu-layers");
    return !options->split.peer_copies || make_peers(hardware, err);
}

bool hardware_open(Hardware *hardware, const EngineOptions *options, Error *err) {
    *hardware = (Hardware){.threads = options->threads > 0 ? options->threads : usable_core_count(),
                           .profile = options->profile,
                           .unfused_gdn = options->unfused_gdn};
    if (!cpu_kernels_select(options->kernels, &hardware->kernels, err) ||
        (!options->cpu_only && !open_cards(hardware, options, err)))
        return false;
    if (hardware->card_count > 1)
        describe_cards(hardware, options->split.mode);
    else if (hardware->driver)
        snprintf(hardware->name, sizeof hardware->name, "%s", hardware->driver->info.name);
    else
        snprintf(hardware->name, sizeof hardware->name, "CPU %s", hardware->kernels.name);
    return true;
}

void hardware_close(Hardware *hardware) {
    for (int i = 0; i < hardware->card_count; i++)
        hardware->cards[i]->close(hardware->cards[i]);
    hardware->card_count = 0;
    hardware->driver = NULL;
}

Device *hardware_new_device(const Hardware *hardware, Driver *card, Error *err) {
    Device *device =
        card ? gpu_open(card, hardware->threads, err) : cpu_open(&hardware->kernels, hardware->threads, err);
    if (!device)
        return NULL;
    device->unfused_gdn = hardware->unfused_gdn;
    return profile_wrap(device, hardware->profile);
}

static Device *open_for_check(void *user, Error *err) {
    const Hardware *hardware = user;
    return hardware_new_device(hardware, hardware->driver, err);
}

CheckTarget hardware_check_target(Hardware *hardware) {
    return (CheckTarget){open_for_check, hardware, .half_attention = hardware->driver != NULL};
}

static bool check_pair(Driver *sender, Driver *receiver, Error *err) {
    Device *from = gpu_open(sender, 1, err), *to = from ? gpu_open(receiver, 1, err) : NULL;
    const bool ok = to && device_check_exchange(from, to, err);
    if (to)
        to->close(to);
    if (from)
        from->close(from);
    return ok || FAIL_IN(err, "the way from %s to %s failed its check (try %s)", sender->info.label,
                         receiver->info.label, sender->has_peers ? "without --peer-copies" : "--split-mode none");
}

bool hardware_check_exchange(const Hardware *hardware, Error *err) {
    for (int i = 0; i < hardware->card_count; i++)
        for (int j = 0; j < hardware->card_count; j++)
            if (i != j && !check_pair(hardware->cards[i], hardware->cards[j], err))
                return false;
    return true;
}
