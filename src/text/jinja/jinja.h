// Jinja as transformers runs it for chat templates, keeping track of who wrote each byte. It does no I/O.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"
#include "text/origin.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_NESTING = 200,  // of blocks and expressions in the source
    JINJA_MAX_DEPTH = 2000,   // of blocks, expressions, macro calls and values while rendering
    JINJA_MAX_RANGE = 100000, // as in jinja2's sandbox
};

// What one rendering may spend.
typedef struct {
    uint64_t steps; // a step is one node of the template, one item, or a few bytes of text
    size_t output_bytes;
    size_t memory_bytes; // for values, beside the output
} JinjaLimits;

extern const JinjaLimits JINJA_DEFAULT_LIMITS;

// Never changes, so any number of threads may render it at once.
typedef struct JinjaTemplate JinjaTemplate;

// Keeps no reference to the source. Bad syntax is ERROR_BAD_FILE.
JinjaTemplate *jinja_compile(Slice source, Error *err);
void jinja_free(JinjaTemplate *template);

typedef struct {
    Buffer text;
    Buffer origins; // a TextOrigin for each byte of the text
} JinjaOutput;

// Sets `text.failed` when out of memory.
void jinja_output_append(JinjaOutput *output, Slice text, TextOrigin origin);

// A template's variables, written in reading order. A zeroed JinjaVariables is empty and ready.
typedef struct {
    struct JinjaEntry *entries;
    size_t count, capacity;
    bool failed; // ran out of memory, which jinja_render will report
} JinjaVariables;

// Each adds a variable, or a member of the list or object that is open. In a list `key` is NULL; elsewhere it is
// ORIGIN_TEMPLATE, and replaces an earlier one. All that is passed is borrowed. JSON's own keys take `origin`.
void jinja_put_text(JinjaVariables *variables, const char *key, Slice text, TextOrigin origin);
void jinja_put_mixed(JinjaVariables *variables, const char *key, const JinjaOutput *text);
void jinja_put_json(JinjaVariables *variables, const char *key, json_object *json, TextOrigin origin);
void jinja_put_bool(JinjaVariables *variables, const char *key, bool value);
void jinja_begin_list(JinjaVariables *variables, const char *key);
void jinja_begin_object(JinjaVariables *variables, const char *key);
void jinja_end(JinjaVariables *variables);
void jinja_variables_free(JinjaVariables *variables);

// `out` is left empty on failure. raise_exception gives ERROR_INVALID with the template's own message; other faults
// are ERROR_INVALID or ERROR_LIMIT, and name the line.
bool jinja_render(const JinjaTemplate *template, const JinjaVariables *variables, JinjaLimits limits, JinjaOutput *out,
                  Error *err);
void jinja_output_free(JinjaOutput *output);
