#include "hub/name.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"

static const char *skip_site(const char *text) {
    static const char *const SITES[] = {"https://huggingface.co/", "https://hf.co/", "huggingface.co/", "hf.co/",
                                        "hf://"};
    for (size_t i = 0; i < COUNT_OF(SITES); i++)
        if (strncasecmp(text, SITES[i], strlen(SITES[i])) == 0)
            return text + strlen(SITES[i]);
    return text;
}

// The length of the owner or repository name that starts `text`, or 0. The cache separates the two with "--".
static size_t part_length(const char *text) {
    const size_t length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.");
    const bool valid = length <= HUB_MAX_NAME_PART && !strchr("-.", text[0]) && !memmem(text, length, "--", 2) &&
                       !memmem(text, length, "..", 2);
    return valid ? length : 0;
}

bool hub_name_parse(const char *text, HubName *name, Error *err) {
    const char *start = skip_site(text);
    const size_t owner = part_length(start);
    const size_t repository = owner && start[owner] == '/' ? part_length(start + owner + 1) : 0;
    const size_t length = repository ? owner + 1 + repository : 0;
    const char *rest = start + length;
    const bool tagged = rest[0] == ':' && rest[1];
    if (!length || (*rest && !tagged && strcmp(rest, "/") != 0))
        return FAIL(err, ERROR_INVALID, "'%s' is not a Hugging Face name, which is OWNER/REPO or OWNER/REPO:TAG", text);
    // Other programs spell "no tag" as "latest".
    const char *tag = tagged && strcasecmp(rest, ":latest") != 0 ? rest + 1 : "";
    snprintf(name->repository, sizeof name->repository, "%.*s", (int)length, start);
    return snprintf(name->tag, sizeof name->tag, "%s", tag) <= HUB_MAX_TAG ||
           FAIL(err, ERROR_LIMIT, "a tag may be at most %d bytes long", HUB_MAX_TAG);
}
