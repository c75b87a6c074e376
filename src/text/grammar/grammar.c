#include "text/grammar/grammar.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/regex.h"

static bool is_possible(const Grammar *grammar, NodeId id) {
    return grammar->nodes[id].is_possible;
}

static bool list_is_possible(const Grammar *grammar, const List *list) {
    for (int32_t i = 0; i < list->series.least && i <= list->first_items.count; i++)
        if (!is_possible(grammar, list_item(list, i)))
            return false;
    return list->series.least <= list->series.most;
}

static bool record_is_possible(const Grammar *grammar, const Record *record) {
    int32_t members = 0;
    for (const Word *key = record->keys.words; key < record->keys.words + record->keys.count; key++) {
        if (key->is_required && !is_possible(grammar, key->next))
            return false;
        members += is_possible(grammar, key->next) && !key->is_respelling;
    }
    return MAX(record->required_count, record->series.least) <= record->series.most &&
           (members >= record->series.least || is_possible(grammar, record->other_item));
}

static bool follows_from_parts(const Grammar *grammar, const Node *node) {
    int32_t possible = 0;
    switch (node->kind) {
    case KIND_CHOICE:
    case KIND_SEQUENCE:
        for (int32_t i = 0; i < node->parts.count; i++)
            possible += is_possible(grammar, node->parts.ids[i]);
        return node->kind == KIND_CHOICE ? possible > 0 : possible == node->parts.count;
    case KIND_WORDS:
        for (int32_t i = 0; i < node->words.count; i++)
            possible += is_possible(grammar, node->words.words[i].next);
        return possible > 0;
    case KIND_TEXT:
        return text_is_possible(&node->text);
    case KIND_LIST:
        return list_is_possible(grammar, &node->list);
    case KIND_RECORD:
        return record_is_possible(grammar, &node->record);
    default:
        return true;
    }
}

static NodeId add_node(Grammar *grammar, Node node) {
    grammar->failed |= !ARRAY_RESERVE(grammar->nodes, grammar->node_capacity, grammar->node_count + 1);
    if (grammar->failed)
        return NODE_NOTHING;
    node.is_possible = follows_from_parts(grammar, &node);
    grammar->nodes[grammar->node_count] = node;
    return (NodeId)grammar->node_count++;
}

Grammar *grammar_new(Error *err) {
    Grammar *grammar = calloc(1, sizeof *grammar);
    if (grammar) {
        add_node(grammar, (Node){.kind = KIND_CHOICE});
        add_node(grammar, (Node){.kind = KIND_SEQUENCE});
        add_node(grammar, (Node){.kind = KIND_END});
        if (!grammar->failed)
            return grammar;
    }
    grammar_free(grammar);
    error_out_of_memory(err);
    return NULL;
}

void grammar_free(Grammar *grammar) {
    if (!grammar)
        return;
    for (int32_t i = 0; i < grammar->dfa_names.count; i++)
        dfa_free(grammar->dfas[i]);
    free(grammar->dfas);
    interner_free(&grammar->dfa_names);
    arena_free(&grammar->arena);
    buffer_free(&grammar->unenforced);
    free(grammar->nodes);
    free(grammar);
}

size_t grammar_bytes(const Grammar *grammar) {
    return grammar->node_count * sizeof(Node) + grammar->arena.total + grammar->dfa_names.keys.total +
           grammar->dfa_bytes;
}

static void *keep(Grammar *grammar, const void *data, size_t size) {
    void *copy = arena_copy(&grammar->arena, data, size);
    grammar->failed |= !copy;
    return copy;
}

Slice grammar_keep(Grammar *grammar, const Buffer *text) {
    grammar->failed |= text->failed;
    const char *copy = keep(grammar, text->data, text->length);
    return copy ? (Slice){copy, text->length} : slice_of("");
}

static NodeList keep_nodes(Grammar *grammar, const NodeId *ids, size_t count) {
    const NodeId *copy = keep(grammar, ids, count * sizeof *ids);
    return (NodeList){copy, copy ? (int32_t)count : 0};
}

static int compare_words(const void *a, const void *b) {
    const Slice x = ((const Word *)a)->text, y = ((const Word *)b)->text;
    const int order = memcmp(x.data, y.data, MIN(x.length, y.length));
    return order ? order : (x.length > y.length) - (x.length < y.length);
}

static WordList keep_words(Grammar *grammar, const Word *words, size_t count) {
    Word *copy = keep(grammar, words, count * sizeof *words);
    if (copy)
        qsort(copy, count, sizeof *copy, compare_words);
    return (WordList){copy, copy ? (int32_t)count : 0};
}

NodeId grammar_choice(Grammar *grammar, const NodeId *options, size_t count) {
    return add_node(grammar, (Node){KIND_CHOICE, .parts = keep_nodes(grammar, options, count)});
}

NodeId grammar_sequence(Grammar *grammar, const NodeId *parts, size_t count) {
    return add_node(grammar, (Node){KIND_SEQUENCE, .parts = keep_nodes(grammar, parts, count)});
}

NodeId grammar_words(Grammar *grammar, const Word *words, size_t count) {
    return add_node(grammar, (Node){KIND_WORDS, .words = keep_words(grammar, words, count)});
}

NodeId grammar_literal(Grammar *grammar, const char *text) {
    return grammar_words(grammar, &(Word){.text = slice_of(text), .next = NODE_EMPTY}, 1);
}

NodeId grammar_list(Grammar *grammar, List list) {
    list.first_items = keep_nodes(grammar, list.first_items.ids, list.first_items.count);
    return add_node(grammar, (Node){KIND_LIST, .list = list});
}

NodeId grammar_record(Grammar *grammar, Record record) {
    record.keys = keep_words(grammar, record.keys.words, record.keys.count);
    return add_node(grammar, (Node){KIND_RECORD, .record = record});
}

void grammar_define(Grammar *grammar, NodeId choice, const NodeId *options, size_t count) {
    if (!grammar->failed)
        grammar->nodes[choice].parts = keep_nodes(grammar, options, count);
}

// Only a defined choice comes before its parts, so each pass settles at least one level of them.
bool grammar_settle(Grammar *grammar, NodeId first, int depth) {
    for (int pass = 0; pass <= depth; pass++) {
        bool has_changed = false;
        for (Node *node = grammar->nodes + first; node < grammar->nodes + grammar->node_count; node++)
            if (!node->is_possible && follows_from_parts(grammar, node))
                node->is_possible = has_changed = true;
        if (!has_changed)
            return true;
    }
    return false;
}

// Where the automaton of this name belongs; it holds NULL until one is made. The place is valid until the next call.
static Dfa **find_dfa(Grammar *grammar, char kind, const void *name, size_t size, Error *err) {
    Buffer key = {0};
    buffer_append(&key, &kind, 1);
    buffer_append(&key, name, size);
    const int32_t count = grammar->dfa_names.count;
    int32_t id = -1;
    if (!key.failed && array_reserve((void *)&grammar->dfas, &grammar->dfa_capacity, count + 1, sizeof(Dfa *))) {
        grammar->dfas[count] = NULL;
        id = intern(&grammar->dfa_names, key.data, key.length);
    }
    buffer_free(&key);
    if (id < 0)
        error_out_of_memory(err);
    return id < 0 ? NULL : &grammar->dfas[id];
}

// Takes NULL too.
static Dfa *count_dfa(Grammar *grammar, Dfa *dfa) {
    if (dfa)
        grammar->dfa_bytes += dfa->count * sizeof(DfaState) + dfa->states[dfa->count - 1].end_edge * sizeof(DfaEdge);
    return dfa;
}

const Dfa *grammar_regex(Grammar *grammar, Slice pattern, Error *err) {
    Dfa **dfa = find_dfa(grammar, '/', pattern.data, pattern.length, err);
    if (dfa && !*dfa)
        *dfa = count_dfa(grammar, regex_compile(pattern, &grammar->work, err));
    return dfa ? *dfa : NULL;
}

const Dfa *grammar_combine(Grammar *grammar, const Dfa *a, DfaOperator how, const Dfa *b, Error *err) {
    const uintptr_t name[] = {(uintptr_t)a, how, (uintptr_t)b};
    Dfa **dfa = find_dfa(grammar, '&', name, sizeof name, err);
    if (dfa && !*dfa)
        *dfa = count_dfa(grammar, dfa_combine(a, how, b, &grammar->work, err));
    return dfa ? *dfa : NULL;
}

static size_t name_bound(Bound bound, char *out, size_t size) {
    const Slice digits = bound.number.digits;
    return (size_t)snprintf(out, size, "%La %.*s %d ", bound.number.value, (int)digits.length, digits.data ?: "",
                            bound.is_exclusive);
}

const Dfa *grammar_numbers(Grammar *grammar, const NumberRange *range, Error *err) {
    char name[2 * NUMBER_TEXT_SIZE + 160];
    size_t length = name_bound(range->low, name, sizeof name);
    length += name_bound(range->high, name + length, sizeof name - length);
    length += (size_t)snprintf(name + length, sizeof name - length, "%d %d %d", (int)range->multiple.units,
                               range->multiple.places, range->is_integer);
    Dfa **dfa = find_dfa(grammar, '#', name, length, err);
    if (dfa && !*dfa)
        *dfa = count_dfa(grammar, number_dfa(range, &grammar->work, err));
    return dfa ? *dfa : NULL;
}

bool grammar_text(Grammar *grammar, TextRule rule, NodeId *out, Error *err) {
    if (!text_rule_prepare(&rule, &grammar->arena, &grammar->work, err))
        return false;
    *out = add_node(grammar, (Node){KIND_TEXT, .text = rule});
    return true;
}

NodeId grammar_pattern(Grammar *grammar, const char *pattern) {
    Error err;
    NodeId node = NODE_NOTHING;
    const TextRule rule = {.dfa = grammar_regex(grammar, slice_of(pattern), &err), .most = UNLIMITED};
    if (!rule.dfa || !grammar_text(grammar, rule, &node, &err))
        grammar->failed = true;
    return node;
}
