// The entry points: each sets up a runtime, and keeps or frees what it made.
#include "text/jinja/jinja.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

const JinjaLimits JINJA_DEFAULT_LIMITS = {.steps = 50000000, .output_bytes = 128 << 20, .memory_bytes = 512 << 20};

struct JinjaTemplate {
    Arena arena; // holds this struct too
    const Node *statements;
};

typedef struct {
    Text source;
    JinjaTemplate *template;
} Compilation;

static void compile(Runtime *run, void *user) {
    Compilation *compilation = user;
    const Text source = compilation->source;
    if (source.length > JINJA_MAX_SOURCE_BYTES)
        runtime_fail_limit(run, "bytes in a template", JINJA_MAX_SOURCE_BYTES);
    const size_t valid = utf8_valid_length(source.bytes, source.length);
    if (valid < source.length)
        runtime_fail(run, "invalid UTF-8 at byte %zu", valid);
    const Node *statements = parser_template(run, lexer_scan(run, source));
    compilation->template = RUNTIME_NEW(run, JinjaTemplate);
    *compilation->template = (JinjaTemplate){run->arena, statements};
}

JinjaTemplate *jinja_compile(Slice source, Error *err) {
    Runtime run = {.limits = JINJA_DEFAULT_LIMITS, .fault = ERROR_BAD_FILE, .err = err};
    Compilation compilation = {.source = {.bytes = source.data, .length = source.length}};
    if (!runtime_try(&run, compile, &compilation))
        arena_free(&run.arena);
    jinja_output_free(&run.output);
    return compilation.template;
}

void jinja_free(JinjaTemplate *template) {
    if (!template)
        return;
    Arena arena = template->arena;
    arena_free(&arena);
}

typedef struct {
    const JinjaTemplate *template;
    const JinjaVariables *variables;
} Rendering;

static void render(Runtime *run, void *user) {
    const Rendering *rendering = user;
    Scope *scope = scope_new(run, NULL);
    scope->variables = variables_convert(run, rendering->variables);
    node_execute(run, scope, rendering->template->statements);
}

bool jinja_render(const JinjaTemplate *template, const JinjaVariables *variables, JinjaLimits limits, JinjaOutput *out,
                  Error *err) {
    Runtime run = {.limits = limits, .fault = ERROR_INVALID, .err = err};
    const bool ok = runtime_try(&run, render, &(Rendering){template, variables});
    arena_free(&run.arena);
    if (!ok)
        jinja_output_free(&run.output);
    *out = run.output;
    return ok;
}

void jinja_output_append(JinjaOutput *output, Slice text, TextOrigin origin) {
    buffer_append(&output->text, text.data, text.length);
    char *origins = buffer_extend(&output->origins, text.length);
    if (origins)
        memset(origins, (int)origin, text.length);
    else
        output->text.failed = true;
}

void jinja_output_free(JinjaOutput *output) {
    buffer_free(&output->text);
    buffer_free(&output->origins);
}
