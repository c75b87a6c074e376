// Values as text, spelled as Python spells them.
#pragma once

#include "text/jinja/value.h"

// print.c: str() and repr().
void value_write(Runtime *run, Value value);
void value_write_repr(Runtime *run, Value value);
Text value_text(Runtime *run, Value value);
Text list_join(Runtime *run, List list, Text separator);

// Escapes HTML, unless the value is marked safe already.
Value value_escape(Runtime *run, Value value);

// tojson.c: json.dumps.
typedef struct {
    const Text *indent; // NULL for one line
    Text item_separator, key_separator;
    bool ascii_only, sort_keys;
} JsonStyle;
void value_write_json(Runtime *run, Value value, const JsonStyle *style);

// format.c: the % operator and str.format.
Text format_percent(Runtime *run, Text format, Value operand);
Text format_braces(Runtime *run, Text format, List arguments, const Dict *keywords);
