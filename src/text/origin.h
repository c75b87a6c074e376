#pragma once

// Who wrote a byte of a prompt. An added token forms only where all of its bytes allow it.
typedef enum {
    ORIGIN_TEMPLATE, // the template itself, or a raw prompt: any token
    ORIGIN_AUTHOR,   // system and assistant messages: markers such as <think> and <tool_call>, but no control token
    ORIGIN_USER,     // users, tool results, tool schemas and template arguments: text alone
    ORIGIN_DISGUISE, // shown to the template alone, and taken out of what it writes
} TextOrigin;
