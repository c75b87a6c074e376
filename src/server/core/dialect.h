// Whose conventions the server follows where they clash. The routes themselves work in every dialect.
#pragma once

typedef enum { DIALECT_HERON, DIALECT_LLAMA_SERVER, DIALECT_CRANE_SERVE, DIALECTS } Dialect;
