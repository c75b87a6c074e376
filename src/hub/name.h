// A model's name on the Hugging Face hub.
#pragma once

#include "base/error.h"

enum { HUB_MAX_NAME_PART = 96, HUB_MAX_TAG = 255 };

typedef struct {
    char repository[2 * HUB_MAX_NAME_PART + 2]; // "OWNER/REPO"; safe in a URL and in a file name
    char tag[HUB_MAX_TAG + 1];                  // chooses among GGUF files; may be empty
} HubName;

// OWNER/REPO[:TAG], also behind "hf.co/" or as the address of the model's page.
bool hub_name_parse(const char *text, HubName *name, Error *err);
