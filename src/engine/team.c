#include "engine/team.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "device/gpu/choose.h"

static bool same_vendor(const char *name, const char *other) {
    return strncasecmp(name, other, strcspn(name, "0123456789")) == 0;
}

static bool read_names(const char *names, Team *team, Error *err) {
    for (names += strspn(names, ", "); *names; names += strspn(names, ", ")) {
        if (team->count == MAX_CARDS)
            return FAIL(err, ERROR_LIMIT, "--device names more than the limit of %d cards", MAX_CARDS);
        const int length = (int)strcspn(names, ", ");
        Member *member = &team->members[team->count++];
        snprintf(member->name, sizeof member->name, "%.*s", length, names);
        names += length;
        for (const Member *earlier = team->members; earlier < member; earlier++) {
            if (strcasecmp(earlier->name, member->name) == 0)
                return FAIL(err, ERROR_INVALID, "--device names %s twice", member->name);
            if (!same_vendor(earlier->name, member->name))
                return FAIL(err, ERROR_UNSUPPORTED, "%s and %s cannot share a model: the cards must be of one vendor",
                            earlier->name, member->name);
        }
    }
    return true;
}

// A line that was written for more cards than there are still runs.
static void apply_split(const Team *all, const SplitOptions *split, Team *out) {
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

bool team_choose(const char *names, const SplitOptions *split, Team *out, Error *err) {
    Buffer listed = {0};
    Team all = {0};
    const bool takes_best = split->mode == SPLIT_NONE && !split->has_main;
    if (!names && !takes_best && gpu_list_team(&listed) > 1)
        names = buffer_string(&listed);
    const bool ok = read_names(names ?: "", &all, err);
    buffer_free(&listed);
    all.count = MAX(all.count, 1);
    *out = (Team){0};
    if (ok)
        apply_split(&all, split, out);
    return ok;
}
