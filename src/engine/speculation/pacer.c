#include "engine/speculation/pacer.h"

#include <math.h>

enum {
    ODDS_MEMORY = 48,    // trials
    IDLE_MEMORY = 4,     // of a drafter that is only tried now and then, so that good news counts at once
    PRIOR_TRIALS = 3,    // that an assumption counts for
    MIN_NAMED_MATCH = 3, // for a lookup that is not paced
};

static const int GRADE_MATCHES[LOOKUP_GRADES] = {1, 2, 3, 4, 6, 9, 16, MAX_LOOKUP_MATCH};
static const double LOOKUP_PRIORS[LOOKUP_GRADES] = {0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95};
static const double MODEL_PRIOR = 0.7;
// A lookup ends where its chance falls below this, so that one sequence's long guess does not bring in the others' poor
// ones.
static const double MIN_LOOKUP_CHANCE = 0.15;
static const double MIN_ADDED_COST = 0.02; // of a row or a draft that has never been timed
static const double TRIAL_SHARE = 0.01;    // of the time
static const double MIN_TRIAL_COST = 0.25; // of a step, so that trials stay rare where they seem free

static void note(Odds *odds, bool right, int memory) {
    odds->trials = MIN(odds->trials + 1, ODDS_MEMORY);
    odds->mean += (right - odds->mean) / MIN(odds->trials, memory);
}

static double chance(Odds odds, double prior) {
    return (odds.mean * odds.trials + prior * PRIOR_TRIALS) / (odds.trials + PRIOR_TRIALS);
}

static int grade_of(int match) {
    int grade = 0;
    while (grade + 1 < LOOKUP_GRADES && match >= GRADE_MATCHES[grade + 1])
        grade++;
    return grade;
}

void pacer_note_lookup(Pacer *pacer, int match, int index, bool right) {
    note(&pacer->lookup[grade_of(match + index)], right, ODDS_MEMORY);
}

void pacer_note_draft(Pacer *pacer, int index, bool right) {
    note(&pacer->model[index], right, pacer->drafter_idle ? IDLE_MEMORY : ODDS_MEMORY);
}

// Interference only ever adds time, so a rise is believed more slowly than a fall.
static void blend(double *value, double measured) {
    *value = *value == 0         ? measured
             : measured < *value ? (*value + measured) / 2
                                 : 0.75 * *value + 0.25 * fmin(measured, 2 * *value);
}

// A change of time with no change of rows is the level's; one with it is the cost's.
void pacer_note_step(Pacer *pacer, int rows, double seconds, int longest, double drafting_seconds) {
    const int last_rows = pacer->last_rows;
    double *cost = &pacer->step_costs[rows];
    pacer->last_rows = rows;
    if (!rows || seconds <= 0)
        return;
    if (pacer->level == 0 || (!last_rows && *cost > 0))
        pacer->level = *cost > 0 ? seconds / *cost : seconds;
    if (rows == last_rows && *cost > 0)
        blend(&pacer->level, seconds / *cost);
    else
        blend(cost, seconds / pacer->level);
    if (longest)
        blend(&pacer->draft_costs[longest], drafting_seconds / pacer->level);
    pacer->savings += TRIAL_SHARE * (seconds + drafting_seconds) / pacer->level;
}

// Fills in what has not been measured, in straight lines. The first entry is known.
static void estimate_costs(const double *measured, int count, double least_slope, double *out) {
    out[0] = measured[0];
    for (int i = 1, below = 0; i < count; i++) {
        int above = i;
        while (above < count && measured[above] == 0)
            above++;
        const double slope = above < count ? (measured[above] - measured[below]) / (above - below)
                                           : fmax(least_slope, below ? (measured[below] - measured[0]) / below : 0);
        out[i] = measured[below] + slope * (i - below);
        below = above == i ? i : below;
    }
}

// What is expected of one step.
typedef struct {
    Offer *offers;
    int count, spare_rows;
    double step_costs[MAX_DRAFT_ROWS + 1]; // by drafts
    double draft_costs[MAX_DRAFTS + 1];
    double model_gains[MAX_DRAFTS + 1]; // accepted tokens, by drafts
    double lookup_gains[MAX_STEP_SPANS][MAX_DRAFTS + 1];
    int lookup_lengths[MAX_STEP_SPANS];
} Outlook;

static void look_ahead(const Pacer *pacer, Outlook *outlook) {
    const double plain = pacer->step_costs[outlook->count];
    estimate_costs(pacer->step_costs + outlook->count, outlook->spare_rows + 1, MIN_ADDED_COST * plain,
                   outlook->step_costs);
    estimate_costs(pacer->draft_costs, MAX_DRAFTS + 1, MIN_ADDED_COST * plain, outlook->draft_costs);
    double next = MODEL_PRIOR, all = 1;
    for (int i = 0; i < pacer->settings.model_drafts; i++) {
        next = chance(pacer->model[i], next);
        all *= next;
        outlook->model_gains[i + 1] = outlook->model_gains[i] + all;
    }
    for (int offer = 0; offer < outlook->count; offer++) {
        const int match = outlook->offers[offer].match;
        all = 1;
        for (int i = 0; match && i < pacer->settings.lookup_drafts; i++) {
            const int grade = grade_of(match + i);
            all *= chance(pacer->lookup[grade], LOOKUP_PRIORS[grade]);
            outlook->lookup_gains[offer][i + 1] = outlook->lookup_gains[offer][i] + all;
            outlook->lookup_lengths[offer] += all >= MIN_LOOKUP_CHANCE;
        }
    }
}

typedef struct {
    int model, lookup; // the longest drafts
    double tokens, cost;
} Choice;

// Gives each offer the better of the drafter's guess and its lookup, each up to the given length.
static Choice apply(const Outlook *outlook, int model, int lookup) {
    double tokens = outlook->count;
    int rows = 0, longest = 0;
    for (int i = 0; i < outlook->count; i++) {
        Offer *offer = &outlook->offers[i];
        const int room = MIN(offer->room, outlook->spare_rows - rows),
                  longest_lookup = MIN(lookup, outlook->lookup_lengths[i]);
        const int drafted = MIN(room, model), looked_up = MIN(room, longest_lookup);
        ASSUME(drafted >= 0 && looked_up >= 0);
        offer->looks_up = outlook->lookup_gains[i][looked_up] > outlook->model_gains[drafted];
        offer->wanted = offer->looks_up ? looked_up : drafted;
        tokens += fmax(outlook->lookup_gains[i][looked_up], outlook->model_gains[drafted]);
        rows += offer->wanted;
        longest = offer->looks_up ? longest : MAX(longest, drafted);
    }
    return (Choice){model, lookup, tokens, outlook->step_costs[rows] + outlook->draft_costs[longest]};
}

// What is not drafted is not measured. Trials take turns between one more draft and each power of two rows.
static bool try_another(Pacer *pacer, const Outlook *outlook, Choice best) {
    const int length = pacer->trials % 2 ? (1 << pacer->trials / 2 % 5) - 1 : MAX(best.model, best.lookup) + 1;
    const Choice trial = apply(outlook, MIN(length, pacer->settings.model_drafts), length);
    const double loss = fmax(trial.cost - trial.tokens * best.cost / best.tokens, MIN_TRIAL_COST * best.cost);
    if (pacer->savings < loss)
        return false;
    pacer->savings -= loss;
    pacer->trials = (pacer->trials + 1) % 10;
    return true;
}

static void choose_paced(Pacer *pacer, Offer *offers, int count, int spare_rows) {
    Outlook outlook = {offers, count, .spare_rows = spare_rows};
    look_ahead(pacer, &outlook);
    Choice best = apply(&outlook, 0, 0);
    if (best.cost == 0) // there is nothing to compare with until a plain step has been timed
        return;
    for (int model = 0; model <= pacer->settings.model_drafts; model++)
        for (int lookup = 0; lookup <= pacer->settings.lookup_drafts; lookup++) {
            const Choice choice = apply(&outlook, model, lookup);
            if (choice.tokens * best.cost > best.tokens * choice.cost)
                best = choice;
        }
    pacer->drafter_idle = best.model == 0;
    if (!try_another(pacer, &outlook, best))
        apply(&outlook, best.model, best.lookup);
}

// A lookup is trusted for as many tokens as it has matched.
static void choose_named(const SpeculationSettings *settings, Offer *offers, int count, int spare_rows) {
    for (Offer *offer = offers; offer < offers + count; offer++) {
        offer->looks_up = offer->match >= MIN_NAMED_MATCH;
        const int length = offer->looks_up ? MIN(offer->match, settings->lookup_drafts) : settings->model_drafts;
        offer->wanted = MIN(length, MIN(offer->room, spare_rows));
        spare_rows -= offer->wanted;
    }
}

void pacer_choose(Pacer *pacer, Offer *offers, int count, int spare_rows) {
    if (pacer->settings.paced)
        choose_paced(pacer, offers, count, spare_rows);
    else
        choose_named(&pacer->settings, offers, count, spare_rows);
}
