// Responses' `truncation: "auto"`.
#pragma once

#include "chat/conversation.h"

// Drops the oldest turns of a conversation whose prompt has at least `tokens`, aiming at three quarters of the context.
// System messages, the last question and the last turn stay. False if nothing else is left to drop.
bool truncation_drop_oldest(Conversation *conversation, int tokens, int context);
