// The work of the routes that turn text, tokens and conversations into one another. The writers run as tasks.
#pragma once

#include "server/core/answer.h"

// Takes the ids under "tokens" as the query's prompt.
QueryReader tokens_read;

// An object with the "tokens" of the query's conversation or prompt, and with `counts` their "count" too.
bool tokens_write_list(const Answer *answer, bool counts, Buffer *out, Error *err);

// An object with the text of the query's prompt under `key`.
bool tokens_write_text(const Answer *answer, const char *key, bool shows_control, Buffer *out, Error *err);

// How many tokens the query's conversation has, as a number.
bool tokens_write_count(const Answer *answer, Buffer *out, Error *err);
