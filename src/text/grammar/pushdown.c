#include "text/grammar/pushdown.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum {
    BYTES = 256,
    MAX_BYTES = 64 << 20,
    MAX_SPARE_BYTES = 8 << 20,
    FOUND_WORK = 12,   // to sort and hash a thread
    MERGED_LEVELS = 8, // more than one byte can add to a thread's stack
};

// One reading of the text so far: a place in a node, and what follows that node. In a state, each thread waits for a
// byte, in words, a key or text. `then` names a set of threads that wait for a part to end, in a sequence, list or
// record. Threads at one place share one such set, so ambiguity that nests does not multiply them.
typedef struct Thread {
    NodeId node;
    union {
        struct {
            int32_t first, end, offset; // the words that begin with the `offset` bytes read
            int32_t tally;              // in a record
        };
        struct {
            int32_t index;  // of the next part or item
            int32_t is_due; // what comes before an item has been read, so the item must follow
        };
        TextPlace text;
    };
    StateId then; // always an earlier state than any that holds this thread
} Thread;

typedef struct {
    int32_t items, required; // how many it has had
    int32_t next_member;     // in an ordered record, the first that may still come
    uint8_t members[];       // in any other, a bit for each that it has had
} Tally;

static StateId unknown_row[BYTES]; // shared by the states that no step has left yet; never written

static Thread thread_at(NodeId node, StateId then) {
    return (Thread){.node = node, .then = then};
}

static const Thread *threads_of(const Interner *states, StateId state, size_t *count) {
    *count = states->entries[state].size / sizeof(Thread);
    return states->entries[state].key;
}

static bool spend(Pushdown *pushdown, size_t work) {
    return (pushdown->work_left -= (int64_t)work) >= 0;
}

static void add_found(Pushdown *pushdown, Thread thread) {
    ThreadList *list = &pushdown->found;
    if (!spend(pushdown, FOUND_WORK))
        return;
    if (list->count < list->capacity || ARRAY_RESERVE(list->threads, list->capacity, list->count + 1))
        list->threads[list->count++] = thread;
    else
        pushdown->failed = true;
}

static StateId state_of(Pushdown *pushdown, const void *threads, size_t size) {
    const int32_t count = pushdown->states.count;
    StateId state = -1;
    if (ARRAY_RESERVE(pushdown->rows, pushdown->row_capacity, (size_t)count + 1)) {
        pushdown->rows[count] = unknown_row;
        state = intern(&pushdown->states, threads, size);
    }
    pushdown->failed |= state < 0;
    return state < 0 ? STATE_DEAD : state;
}

static StateId waiting(Pushdown *pushdown, Thread thread) {
    return state_of(pushdown, &thread, sizeof thread);
}

static int compare_threads(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Thread));
}

// Makes a state of the threads that have been found from `base` on, and takes them off the list. Threads at one place
// become one, which is followed by all that followed any of them; those are merged likewise, for `depth` levels.
static StateId take_found(Pushdown *pushdown, size_t base, int depth) {
    ThreadList *found = &pushdown->found;
    const size_t count = found->count;
    if (count == base)
        return STATE_DEAD;
    qsort(found->threads + base, count - base, sizeof(Thread), compare_threads);
    size_t kept = base;
    for (size_t first = base, end = base + 1; first < count; first = end++) {
        Thread thread = found->threads[first];
        while (end < count &&
               memcmp(&thread, &found->threads[end], depth ? offsetof(Thread, then) : sizeof thread) == 0)
            end++;
        if (thread.then != found->threads[end - 1].then) {
            for (size_t i = first, waiter_count; i < end && spend(pushdown, 1); i++) {
                const Thread *waiters = threads_of(&pushdown->states, found->threads[i].then, &waiter_count);
                for (size_t j = 0; j < waiter_count; j++)
                    add_found(pushdown, waiters[j]);
            }
            thread.then = take_found(pushdown, count, depth - 1);
        }
        found->threads[kept++] = thread;
    }
    found->count = base;
    return state_of(pushdown, found->threads + base, (kept - base) * sizeof(Thread));
}

static const Node *node_of(const Pushdown *pushdown, NodeId id) {
    return &pushdown->grammar->nodes[id];
}

static const Tally *tally_of(const Pushdown *pushdown, int32_t id) {
    return pushdown->tallies.entries[id].key;
}

static size_t tally_size(const Record *record) {
    return sizeof(Tally) + (record->is_ordered ? 0 : DIVIDE_UP((size_t)record->member_count, 8));
}

// Counts stop where a higher one would change nothing, so that states recur.
static int32_t one_more(const Series *series, int32_t count, int32_t enough) {
    return series->most == UNLIMITED && count >= MAX(series->least, enough) ? count : count + 1;
}

// A new record's tally if `from` is NULL, or else `from` with one more item, which is `key`'s unless that is NULL.
// Negative when out of memory.
static int32_t next_tally(Pushdown *pushdown, const Record *record, const Tally *from, const Word *key) {
    const size_t size = tally_size(record);
    spend(pushdown, size / 4);
    buffer_truncate(&pushdown->tally, 0);
    Tally *tally = (Tally *)buffer_extend(&pushdown->tally, size);
    if (tally && !from) {
        memset(tally, 0, size);
    } else if (tally) {
        memcpy(tally, from, size);
        tally->items = one_more(&record->series, tally->items, 1);
        tally->required += key && key->is_required;
        if (key && record->is_ordered)
            tally->next_member = key->member + 1;
        else if (key)
            tally->members[key->member / 8] |= 1 << key->member % 8;
    }
    const int32_t id = tally ? intern(&pushdown->tallies, tally, size) : -1;
    pushdown->failed |= id < 0;
    return id;
}

static bool has_room_to_spare(const Record *record, const Tally *tally) {
    return tally->items + record->required_count - tally->required < record->series.most;
}

static const WordList *words_of(const Node *node) {
    return node->kind == KIND_RECORD ? &node->record.keys : &node->words;
}

// Whether an ordered record can reach its least count with this key and those after it.
static bool leaves_enough(Pushdown *pushdown, const Record *record, const Tally *tally, const Word *key) {
    int32_t items = tally->items + 1;
    if (items >= record->series.least || node_of(pushdown, record->other_item)->is_possible)
        return true;
    for (const Word *later = record->keys.words; later < record->keys.words + record->keys.count; later++)
        items += later->member > key->member && !later->is_respelling && node_of(pushdown, later->next)->is_possible;
    spend(pushdown, (size_t)record->keys.count);
    return items >= record->series.least;
}

static bool may_say(Pushdown *pushdown, const Thread *thread, const Word *word) {
    const Node *node = node_of(pushdown, thread->node);
    if (!node_of(pushdown, word->next)->is_possible)
        return false;
    if (node->kind != KIND_RECORD)
        return true;
    const Tally *tally = tally_of(pushdown, thread->tally);
    if (!word->is_required && !has_room_to_spare(&node->record, tally))
        return false;
    if (!node->record.is_ordered)
        return !(tally->members[word->member / 8] >> word->member % 8 & 1);
    return word->member >= tally->next_member && word->required_before == tally->required &&
           leaves_enough(pushdown, &node->record, tally, word);
}

static bool may_say_any(Pushdown *pushdown, const Thread *thread) {
    const Word *words = words_of(node_of(pushdown, thread->node))->words;
    for (int32_t i = thread->first; i < thread->end && spend(pushdown, 1); i++)
        if (may_say(pushdown, thread, &words[i]))
            return true;
    return false;
}

// These two and their helpers add to `found` the threads that wait for the next byte. They recurse only as far as a
// grammar goes without reading one.
static void enter(Pushdown *pushdown, NodeId id, StateId then);
static void resume(Pushdown *pushdown, StateId then);

static void enter_member(Pushdown *pushdown, const Thread *thread, NodeId item, const Word *key) {
    Thread after = thread_at(thread->node, thread->then);
    after.tally =
        next_tally(pushdown, &node_of(pushdown, thread->node)->record, tally_of(pushdown, thread->tally), key);
    if (after.tally >= 0)
        enter(pushdown, item, waiting(pushdown, after));
}

static void reach_in_words(Pushdown *pushdown, Thread thread) {
    const Node *node = node_of(pushdown, thread.node);
    const Word *words = words_of(node)->words;
    for (; thread.first < thread.end && words[thread.first].text.length == (size_t)thread.offset; thread.first++) {
        const Word *word = &words[thread.first];
        if (node->kind != KIND_RECORD)
            enter(pushdown, word->next, thread.then);
        else if (may_say(pushdown, &thread, word))
            enter_member(pushdown, &thread, word->next, word);
    }
    if (may_say_any(pushdown, &thread))
        add_found(pushdown, thread);
}

static void reach_in_text(Pushdown *pushdown, Thread thread) {
    add_found(pushdown, thread);
    if (text_may_end(&node_of(pushdown, thread.node)->text, thread.text))
        resume(pushdown, thread.then);
}

static void reach_in_sequence(Pushdown *pushdown, Thread thread, NodeList parts) {
    if (!parts.count) {
        resume(pushdown, thread.then);
        return;
    }
    const NodeId part = parts.ids[thread.index++];
    enter(pushdown, part, thread.index == parts.count ? thread.then : waiting(pushdown, thread));
}

static void offer_item(Pushdown *pushdown, Thread thread, const Series *series, int32_t items) {
    thread.is_due = true;
    enter(pushdown, items ? series->before_others : series->before_first, waiting(pushdown, thread));
}

static void reach_in_list(Pushdown *pushdown, Thread thread, const List *list) {
    const NodeId item = list_item(list, thread.index);
    if (thread.is_due) {
        thread.is_due = false;
        thread.index = one_more(&list->series, thread.index, MAX(list->first_items.count, 1));
        enter(pushdown, item, waiting(pushdown, thread));
        return;
    }
    if (thread.index < list->series.most && node_of(pushdown, item)->is_possible)
        offer_item(pushdown, thread, &list->series, thread.index);
    if (thread.index >= list->series.least)
        resume(pushdown, thread.then);
}

static void reach_in_record(Pushdown *pushdown, Thread thread, const Record *record) {
    const Tally *tally = tally_of(pushdown, thread.tally);
    const bool takes_other = node_of(pushdown, record->other_item)->is_possible && has_room_to_spare(record, tally);
    Thread key = thread;
    key.end = record->keys.count;
    if (thread.is_due) {
        reach_in_words(pushdown, key);
        if (takes_other)
            enter_member(pushdown, &thread, record->other_item, NULL);
        return;
    }
    if (takes_other || may_say_any(pushdown, &key))
        offer_item(pushdown, thread, &record->series, tally->items);
    if (tally->required == record->required_count && tally->items >= record->series.least)
        resume(pushdown, thread.then);
}

static void reach(Pushdown *pushdown, Thread thread) {
    const Node *node = node_of(pushdown, thread.node);
    if (!spend(pushdown, 4))
        return;
    switch (node->kind) {
    case KIND_CHOICE:
        for (int32_t i = 0; i < node->parts.count; i++)
            enter(pushdown, node->parts.ids[i], thread.then);
        break;
    case KIND_SEQUENCE:
        reach_in_sequence(pushdown, thread, node->parts);
        break;
    case KIND_WORDS:
        thread.end = node->words.count;
        reach_in_words(pushdown, thread);
        break;
    case KIND_TEXT:
        reach_in_text(pushdown, thread);
        break;
    case KIND_LIST:
        reach_in_list(pushdown, thread, &node->list);
        break;
    case KIND_RECORD:
        reach_in_record(pushdown, thread, &node->record);
        break;
    case KIND_END:
        add_found(pushdown, thread);
        break;
    }
}

static void enter(Pushdown *pushdown, NodeId id, StateId then) {
    const Node *node = node_of(pushdown, id);
    if (!node->is_possible)
        return;
    Thread thread = thread_at(id, then);
    if (node->kind == KIND_RECORD)
        thread.tally = next_tally(pushdown, &node->record, NULL, NULL);
    if (thread.tally >= 0)
        reach(pushdown, thread);
}

static void resume(Pushdown *pushdown, StateId then) {
    size_t count;
    const Thread *waiters = threads_of(&pushdown->states, then, &count);
    for (size_t i = 0; i < count && spend(pushdown, 0); i++)
        reach(pushdown, waiters[i]);
}

// The first of the thread's words whose next byte is at least `byte`.
static int32_t first_word_from(const Word *words, const Thread *thread, int byte) {
    int32_t low = thread->first, high = thread->end;
    while (low < high) {
        const int32_t middle = (low + high) / 2;
        if ((uint8_t)words[middle].text.data[thread->offset] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void step_thread(Pushdown *pushdown, Thread thread, uint8_t byte) {
    const Node *node = node_of(pushdown, thread.node);
    if (node->kind == KIND_TEXT) {
        if (text_step(&node->text, &thread.text, byte))
            reach_in_text(pushdown, thread);
    } else if (node->kind != KIND_END) {
        thread.first = first_word_from(words_of(node)->words, &thread, byte);
        thread.end = first_word_from(words_of(node)->words, &thread, byte + 1);
        thread.offset++;
        if (thread.first < thread.end)
            reach_in_words(pushdown, thread);
    }
}

StateId pushdown_first_step(Pushdown *pushdown, StateId from, uint8_t byte) {
    size_t count;
    const Thread *threads = threads_of(&pushdown->states, from, &count);
    for (size_t i = 0; i < count && spend(pushdown, 1); i++)
        step_thread(pushdown, threads[i], byte);
    const StateId to = take_found(pushdown, 0, MERGED_LEVELS);
    StateId *row = pushdown->rows[from];
    if (!spend(pushdown, row == unknown_row ? sizeof unknown_row / 8 : 0))
        return STATE_DEAD;
    if (row == unknown_row)
        row = arena_zeroed(&pushdown->row_arena, sizeof unknown_row);
    if (!row)
        return to;
    row[byte] = to;
    pushdown->rows[from] = row;
    return to;
}

static void add_fixed_states(Pushdown *pushdown) {
    state_of(pushdown, "?", 1); // STATE_UNKNOWN, which no set of threads equals
    state_of(pushdown, NULL, 0);
}

static size_t max_bytes(const Grammar *grammar) {
    return MIN(grammar->limits.matcher ?: SIZE_MAX, (size_t)MAX_BYTES);
}

static size_t spare_bytes(const Grammar *grammar) {
    return MIN(max_bytes(grammar) / 2, (size_t)MAX_SPARE_BYTES);
}

StateId pushdown_init(Pushdown *pushdown, const Grammar *grammar) {
    *pushdown = (Pushdown){.grammar = grammar, .crowded_at = spare_bytes(grammar), .work_left = INT64_MAX};
    add_fixed_states(pushdown);
    return pushdown_start(pushdown);
}

StateId pushdown_start(Pushdown *pushdown) {
    if (!pushdown->failed)
        enter(pushdown, pushdown->grammar->root, waiting(pushdown, thread_at(NODE_END, STATE_DEAD)));
    return take_found(pushdown, 0, MERGED_LEVELS);
}

void pushdown_free(Pushdown *pushdown) {
    interner_free(&pushdown->states);
    interner_free(&pushdown->tallies);
    arena_free(&pushdown->row_arena);
    buffer_free(&pushdown->tally);
    free(pushdown->rows);
    free(pushdown->found.threads);
}

bool pushdown_is_complete(const Pushdown *pushdown, StateId state) {
    size_t count;
    const Thread *threads = threads_of(&pushdown->states, state, &count);
    for (size_t i = 0; i < count; i++)
        if (threads[i].node == NODE_END)
            return true;
    return false;
}

int pushdown_sure_run(Pushdown *pushdown, StateId state, Alphabet alphabet, int most) {
    size_t count;
    const Thread *threads = threads_of(&pushdown->states, state, &count);
    int longest = 0;
    for (size_t i = 0; i < count && longest < most && spend(pushdown, 1); i++) {
        const Node *node = node_of(pushdown, threads[i].node);
        const int run = node->kind == KIND_TEXT ? text_sure_run(&node->text, threads[i].text, alphabet, most) : 0;
        longest = MAX(longest, run);
        spend(pushdown, (size_t)run * alphabet.count);
    }
    return longest;
}

StateId pushdown_forget_lengths(Pushdown *pushdown, StateId state, int horizon) {
    size_t count;
    const Thread *threads = threads_of(&pushdown->states, state, &count);
    for (size_t i = 0; i < count; i++) {
        Thread thread = threads[i];
        const Node *node = node_of(pushdown, thread.node);
        if (node->kind == KIND_TEXT)
            thread.text = text_forget_length(&node->text, thread.text, horizon);
        add_found(pushdown, thread);
    }
    return take_found(pushdown, 0, MERGED_LEVELS);
}

size_t pushdown_thread_count(const Pushdown *pushdown, StateId state) {
    return pushdown->states.entries[state].size / sizeof(Thread);
}

StateId pushdown_thread_alone(Pushdown *pushdown, StateId state, size_t index) {
    size_t count;
    return waiting(pushdown, threads_of(&pushdown->states, state, &count)[index]);
}

static size_t interner_bytes(const Interner *interner) {
    return interner->keys.total + interner->slot_count * (sizeof *interner->slots + sizeof *interner->entries / 2);
}

size_t pushdown_bytes(const Pushdown *pushdown) {
    return interner_bytes(&pushdown->states) + interner_bytes(&pushdown->tallies) + pushdown->row_arena.total;
}

bool pushdown_is_overfull(const Pushdown *pushdown) {
    return pushdown->crowded_at - spare_bytes(pushdown->grammar) > max_bytes(pushdown->grammar);
}

static int32_t copy_tally(Pushdown *pushdown, const Interned *tally) {
    const int32_t id = intern(&pushdown->tallies, tally->key, tally->size);
    pushdown->failed |= id < 0;
    return id;
}

bool pushdown_collect(Pushdown *pushdown, StateId *state) {
    if (pushdown_bytes(pushdown) < pushdown->crowded_at)
        return false;
    StateId *renamed = calloc(*state + 1, sizeof *renamed); // first, whether a state is needed
    if (!renamed)
        return false;
    Interner old = pushdown->states, old_tallies = pushdown->tallies;
    size_t count;
    renamed[*state] = true;
    for (StateId id = *state; id > STATE_DEAD; id--) {
        const Thread *threads = threads_of(&old, id, &count);
        for (size_t i = 0; renamed[id] && i < count; i++)
            renamed[threads[i].then] = true;
    }
    pushdown->states = pushdown->tallies = (Interner){0};
    pushdown->work_left = INT64_MAX;
    arena_free(&pushdown->row_arena);
    add_fixed_states(pushdown);
    renamed[STATE_DEAD] = STATE_DEAD;
    for (StateId id = STATE_DEAD + 1; id <= *state; id++) {
        if (!renamed[id])
            continue;
        const Thread *threads = threads_of(&old, id, &count);
        for (size_t i = 0; i < count; i++) {
            Thread thread = threads[i];
            thread.then = renamed[thread.then];
            if (node_of(pushdown, thread.node)->kind == KIND_RECORD)
                thread.tally = copy_tally(pushdown, &old_tallies.entries[thread.tally]);
            add_found(pushdown, thread);
        }
        renamed[id] = take_found(pushdown, 0, 0);
    }
    *state = renamed[*state];
    pushdown->crowded_at = 2 * pushdown_bytes(pushdown) + spare_bytes(pushdown->grammar);
    interner_free(&old);
    interner_free(&old_tallies);
    free(renamed);
    return true;
}
