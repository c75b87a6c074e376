// What the targets share. Each runs in a folder of its own, in which tests/e2e/fuzz_seeds.py has put what it loads.
#pragma once

#include <stdint.h>

#include "base/json.h"
#include "chat/formats/format.h"

// Each target defines these. The second returns whether the parser took the input, and aborts if a property fails.
void fuzz_setup(void);
bool fuzz_one(Slice input);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

// An input is a run of parts with this between them. The mutator keeps a part that is JSON well formed, mostly.
#define PART_END '\x1e'

// These take from the front of an input, and give nothing or zeros past its end.
Slice take_part(Slice *input);
void take_bytes(Slice *input, void *out, size_t count);
unsigned take_choice(Slice *input, unsigned choices);
const ChatFormat *take_format(Slice *input);
json_object *take_json(Slice *input); // NULL for a part that is no JSON

bool same_bytes(Slice a, Slice b);
bool is_utf8(Slice text);

// As RFC 8259 has it.
bool is_json(Slice text);

// Returns `ok`. If that is false, the error must be one that a user can be shown.
bool accepted(bool ok, const Error *err);

// Zeros follow the bytes, up to `size`.
void write_file(const char *path, Slice bytes, size_t size);

// Of a model that must load. It is never freed.
const Tokenizer *load_tokenizer(const char *path);

// One of the tokens in a mask, which must have some.
int32_t pick_token(const Tokenizer *tokenizer, const uint64_t *mask, unsigned *seed);

static inline bool mask_has(const uint64_t *mask, int32_t token) {
    return mask[token / 64] >> token % 64 & 1;
}
