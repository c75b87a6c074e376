// engine.h with no model: a job runs to its end inside engine_submit, so all of a request is on the fuzzer's thread.
#pragma once

#include "harness.h"

// Each reply has these tokens, where its steering allows them, and others where it does not. Both are borrowed.
void puppet_script(const Tokenizer *tokenizer, const TokenList *script);
