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

typedef struct {
    char name[64]; // empty for the best GPU, if there is one
    float share;
} Member;

// The cards that the user's options name: at least one, with the main card last.
typedef struct {
    Member members[MAX_CARDS];
    int count;
} DeviceGroup;

static bool same_vendor(const char *name, const char *other) {
    return strncasecmp(name, other, strcspn(name, "0123456789")) == 0;
}

static bool read_names(const char *names, DeviceGroup *group, Error *err) {
    for (names += strspn(names, ", "); *names; names += strspn(names, ", ")) {
        if (group->count == MAX_CARDS)
            return FAIL(err, ERROR_LIMIT, "--device names more than the limit of %d cards", MAX_CARDS);
        const int length = (int)strcspn(names, ", ");
        Member *member = &group->members[group->count++];
        snprintf(member->name, sizeof member->name, "%.*s", length, names);
        names += length;
        for (const Member *earlier = group->members; earlier < member; earlier++) {
            if (strcasecmp(earlier->name, member->name) == 0)
                return FAIL(err, ERROR_INVALID, "--device names %s twice", member->name);
            if (!same_vendor(earlier->name, member->name))
                return FAIL(err, ERROR_UNSUPPORTED, "%s and %s cannot share a model: the cards must be of one vendor",
                            earlier->name, member->name);
        }
    }
    return true;
}

// Orders and filters the cards by --tensor-split and --main-gpu. A command line that was written for more cards than
// there are still runs.
static void apply_split(const DeviceGroup *all, const SplitOptions *split, DeviceGroup *out) {
    bool has_shares = false, has_more = split->has_main && split->main >= all->count;
    for (int i = 0; i < MAX_CARDS; i++)
        *(i < all->count ? &has_shares : &has_more) |= split->shares[i] > 0;
    if (has_more)
        log_line(LOG_WARNING, "--tensor-split or --main-gpu counts more cards than there are; the others are ignored");
    const int main = split->has_main && split->main < all->count ? split->main : -1;
    for (int turn = 0; turn <= all->count; turn++) {
        const int card = turn < all->count ? turn : main;
        if (card < 0 || turn == main)
            continue;
        const bool works = split->mode == SPLIT_NONE ? card == MAX(main, 0) : !has_shares || split->shares[card] > 0;
        if (works) {
            out->members[out->count] = all->members[card];
            out->members[out->count++].share = split->shares[card];
        }
    }
}

// `names` lists cards with commas between, or is NULL for the best and its like.
static bool choose_group(const char *names, const SplitOptions *split, DeviceGroup *out, Error *err) {
    Buffer listed = {0};
    DeviceGroup all = {0};
    const bool takes_best = split->mode == SPLIT_NONE && !split->has_main;
    if (!names && !takes_best && gpu_list_group(&listed) > 1)
        names = buffer_string(&listed);
    const bool ok = read_names(names ?: "", &all, err);
    buffer_free(&listed);
    all.count = MAX(all.count, 1);
    *out = (DeviceGroup){0};
    if (ok)
        apply_split(&all, split, out);
    return ok;
}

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

// A card that is small, or nearly full, would only limit the others.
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
    DeviceGroup group;
    if (!choose_group(options->device, &options->split, &group, err))
        return false;
    for (int i = 0; i < group.count && i == hardware->card_count; i++) {
        hardware->shares[i] = group.members[i].share;
        if (!open_card(hardware, *group.members[i].name ? group.members[i].name : NULL, err))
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
                           .unfused_gdn = options->unfused_gdn,
                           .folds_weights = options->folds_weights};
    if (!cpu_kernels_select(options->kernels, &hardware->kernels, err) ||
        (!options->cpu_only && !open_cards(hardware, options, err)))
        return false;
    hardware->pool = pool_new(hardware->threads, err);
    if (!hardware->pool)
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
    pool_free(hardware->pool);
    hardware->pool = NULL;
    hardware->card_count = 0;
    hardware->driver = NULL;
}

Device *hardware_new_device(const Hardware *hardware, Driver *card, Error *err) {
    Device *device = card ? gpu_open(card, hardware->pool, err) : cpu_open(&hardware->kernels, hardware->pool, err);
    if (!device)
        return NULL;
    device->plain_ops = hardware->unfused_gdn ? 1U << OP_GDN : 0;
    device->folds_weights = card && hardware->folds_weights;
    profile_attach(device, hardware->profile);
    return device;
}

static Device *open_for_check(void *user, Error *err) {
    const Hardware *hardware = user;
    return hardware_new_device(hardware, hardware->driver, err);
}

CheckTarget hardware_check_target(Hardware *hardware) {
    const bool is_gpu = hardware->driver;
    return (CheckTarget){open_for_check, hardware, is_gpu, is_gpu, .folds_weights = is_gpu && hardware->folds_weights};
}

static bool check_pair(Driver *sender, Driver *receiver, Pool *pool, Error *err) {
    Device *from = gpu_open(sender, pool, err), *to = from ? gpu_open(receiver, pool, err) : NULL;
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
            if (i != j && !check_pair(hardware->cards[i], hardware->cards[j], hardware->pool, err))
                return false;
    return true;
}
