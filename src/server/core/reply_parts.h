// A reply as a list of reasoning, texts and calls, which Responses calls items and Messages calls blocks.
#pragma once

#include "runtime/instance.h"

typedef enum { PART_REASONING, PART_TEXT, PART_CALL } PartKind;

typedef struct {
    PartKind kind;
    Buffer text; // a call's is its JSON arguments, or a custom tool's raw input

    Buffer name;
    const Tool *tool; // NULL if the model made the name up
    Buffer escaped;   // a custom tool's arguments
    size_t decoded;   // how far those have become its input; 0 before the value opens
} Part;

// A zeroed Parts is empty and ready.
typedef struct {
    Part *items;
    size_t count, capacity, call_count;
    Buffer blank;        // white space, which opens no part by itself
    size_t opened, sent; // in a stream: how many parts, and how many bytes of the last of them
} Parts;

// Keeps an event from EVENT_REASONING to EVENT_ARGUMENTS. False when out of memory.
bool parts_add(Parts *parts, const Event *event, const Toolset *tools);

// Appends an empty part. NULL when out of memory.
Part *parts_open(Parts *parts, PartKind kind);
void parts_free(Parts *parts);

static inline ToolKind part_tool_kind(const Part *part) {
    return part->tool ? part->tool->kind : TOOL_FUNCTION;
}

// Each writes events about the part at `index`.
typedef struct {
    void (*open)(void *user, size_t index, Buffer *out);
    void (*extend)(void *user, size_t index, Slice text, Buffer *out);
    void (*close)(void *user, size_t index, Buffer *out);
} PartWriter;

// Writes what is new since the last call, and closes the last part if the reply `has_ended`.
void parts_stream(Parts *parts, const PartWriter *writer, void *user, bool has_ended, Buffer *out);
