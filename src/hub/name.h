// What is wanted from the Hugging Face hub.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { HUB_MAX_NAME_PART = 96, HUB_MAX_TAG = 255, HUB_MAX_REVISION = 255 };

#define HUB_MAIN "main"

// The model that a name means, or a drafter that lies beside it.
typedef enum { HUB_MODEL, HUB_MTP, HUB_DFLASH } HubPart;

typedef struct {
    char repository[2 * HUB_MAX_NAME_PART + 2]; // "OWNER/REPO"; safe in a URL and in a file name
    char revision[HUB_MAX_REVISION + 1];        // a branch, a git tag or a commit; likewise, but it may hold slashes
    char tag[HUB_MAX_TAG + 1];                  // chooses among GGUF files; may be empty
    HubPart part;
    HubPart must_hold; // for a model that stands in for a drafter which the repository lacks: that drafter's kind
} HubName;

// OWNER/REPO[@REVISION][:TAG], also behind "hf.co/"; or the hf:// or web address of a repository or of a file in it.
bool hub_name_parse(const char *text, HubName *name, Error *err);

// As one segment of an address.
void hub_name_append_revision(const HubName *name, Buffer *out);
