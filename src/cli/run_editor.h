// Reads messages from the terminal, with line editing and a history that lasts as long as the chat.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct Editor Editor;

Editor *editor_open(Error *err);
void editor_close(Editor *editor);

// One message in UTF-8, without its last newline and valid until the next call. False at the end of input.
bool editor_read(Editor *editor, Slice *message);
