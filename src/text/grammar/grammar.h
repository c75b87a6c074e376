// A grammar over bytes, with the few kinds of node that JSON and tool calls need. It may be ambiguous and recursive,
// but every recursion reads a byte first. Once built it never changes, so any number of matchers may share it.
#pragma once

#include "text/grammar/numbers.h"
#include "text/grammar/text_rule.h"

// The memory that a grammar may take, and each of its matchers.
typedef struct {
    size_t grammar, matcher; // 0 is no limit
} GrammarLimits;

typedef int32_t NodeId;

enum {
    NODE_NOTHING, // matches no text
    NODE_EMPTY,   // matches the empty text
    NODE_END,     // follows the root
};

typedef enum { KIND_CHOICE, KIND_SEQUENCE, KIND_WORDS, KIND_TEXT, KIND_LIST, KIND_RECORD, KIND_END } NodeKind;

typedef struct {
    const NodeId *ids;
    int32_t count;
} NodeList;

typedef struct {
    Slice text;
    NodeId next;             // follows it
    int32_t member;          // in a record, which one this names
    int32_t required_before; // how many members with lower numbers are required
    bool is_required;
    bool is_respelling; // of another word, with the same meaning
} Word;

typedef struct {
    const Word *words; // sorted
    int32_t count;
} WordList;

// How many items a list or record has, and what comes before each.
typedef struct {
    NodeId before_first, before_others;
    int32_t least, most;
} Series;

typedef struct {
    Series series;
    NodeList first_items;
    NodeId later_item;
} List;

// Members, each at most once, among any number of other items.
typedef struct {
    Series series;
    WordList keys;
    int32_t member_count, required_count;
    NodeId other_item;
    bool is_ordered; // members come in the order of their numbers
} Record;

typedef struct {
    NodeKind kind;
    bool is_possible; // some text matches it; matchers enter no other node, which is why they meet no dead end
    union {
        NodeList parts; // of a choice or a sequence
        WordList words;
        TextRule text;
        List list;
        Record record;
    };
} Node;

typedef struct Grammar {
    GrammarLimits limits; // its maker may set them
    Node *nodes;
    size_t node_count, node_capacity;
    NodeId root;
    Arena arena;
    Interner dfa_names; // so that each automaton is made once
    Dfa **dfas;
    size_t dfa_capacity, dfa_bytes;
    Buffer unenforced; // the paths of what lenient schemas ask for in vain, as a short line of printable ASCII
    size_t work;       // spent on automata
    bool failed;       // memory ran out. Building goes on with NODE_NOTHING, so one check at the end is enough.
} Grammar;

Grammar *grammar_new(Error *err);
void grammar_free(Grammar *grammar);

size_t grammar_bytes(const Grammar *grammar);

static inline bool grammar_is_full(const Grammar *grammar) {
    return grammar->limits.grammar && grammar_bytes(grammar) > grammar->limits.grammar;
}

// These copy their arrays, but not the text of words, which grammar_keep can.
NodeId grammar_choice(Grammar *grammar, const NodeId *options, size_t count);
NodeId grammar_sequence(Grammar *grammar, const NodeId *parts, size_t count);
NodeId grammar_words(Grammar *grammar, const Word *words, size_t count);
NodeId grammar_literal(Grammar *grammar, const char *text);
NodeId grammar_list(Grammar *grammar, List list);
NodeId grammar_record(Grammar *grammar, Record record);
Slice grammar_keep(Grammar *grammar, const Buffer *text);

#define NODE_ARRAY(...) (const NodeId[]){__VA_ARGS__}, sizeof((const NodeId[]){__VA_ARGS__}) / sizeof(NodeId)
#define CHOICE(grammar, ...) grammar_choice(grammar, NODE_ARRAY(__VA_ARGS__))
#define SEQUENCE(grammar, ...) grammar_sequence(grammar, NODE_ARRAY(__VA_ARGS__))

// For recursion: gives its options to a choice that was made with none.
void grammar_define(Grammar *grammar, NodeId choice, const NodeId *options, size_t count);

// Works out `is_possible` for the nodes from `first` on, after grammar_define. False if some text needs more than
// `depth` defined choices within one another.
bool grammar_settle(Grammar *grammar, NodeId first, int depth);

// Automata belong to the grammar. These fail as regex_compile does.
const Dfa *grammar_regex(Grammar *grammar, Slice pattern, Error *err);
const Dfa *grammar_combine(Grammar *grammar, const Dfa *a, DfaOperator how, const Dfa *b, Error *err);
const Dfa *grammar_numbers(Grammar *grammar, const NumberRange *range, Error *err);
bool grammar_text(Grammar *grammar, TextRule rule, NodeId *out, Error *err);

// Any text, of any length, that a pattern of heron's own matches.
NodeId grammar_pattern(Grammar *grammar, const char *pattern);

static inline NodeId list_item(const List *list, int32_t index) {
    return index < list->first_items.count ? list->first_items.ids[index] : list->later_item;
}
