// A conversation as the variables that chat templates expect.
#pragma once

#include "chat/prompt/normalise.h"
#include "text/tokenizer.h"

// The variables borrow from all the rest.
void template_variables_put(JinjaVariables *variables, const Conversation *conversation, const Fitted *fitted,
                            const TemplateTraits *traits, const Tokenizer *tokenizer);
