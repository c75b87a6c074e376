// What stands around a model's reasoning: two added tokens, or in a vocabulary that lacks them, the same as plain text.
#pragma once

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"
