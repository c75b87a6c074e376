#include "hub/name.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hub/settings.h"

#define NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

typedef enum { FORM_BARE, FORM_URI, FORM_WEB } Form;

static bool skip(const char **text, const char *prefix) {
    const bool found = strncasecmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

// That of a mirror, if one is set.
static bool skip_endpoint(const char **text) {
    Buffer endpoint = {0};
    Error no_memory;
    const char *rest = *text;
    const bool found = hub_endpoint(&endpoint, &no_memory) && skip(&rest, endpoint.data) && skip(&rest, "/");
    *text = found ? rest : *text;
    buffer_free(&endpoint);
    return found;
}

static Form skip_site(const char **text) {
    if (skip(text, "hf://")) {
        skip(text, "models/");
        return FORM_URI;
    }
    const char *host = *text;
    if (!skip(&host, "https://"))
        skip(&host, "http://");
    skip(&host, "www.");
    if (!skip(&host, "huggingface.co/") && !skip(&host, "hf.co/"))
        return skip_endpoint(text) ? FORM_WEB : FORM_BARE;
    *text = host;
    return FORM_WEB;
}

// The length of the owner or repository name that starts `text`, or 0. The cache separates the two with "--".
static size_t part_length(const char *text) {
    const size_t length = strspn(text, NAME_BYTES);
    const bool valid = length <= HUB_MAX_NAME_PART && !strchr("-.", text[0]) && !memmem(text, length, "--", 2) &&
                       !memmem(text, length, "..", 2);
    return valid ? length : 0;
}

// Undoes percent-encoding, but for that of control characters. False if `out` is too small.
static bool decode(Slice text, char *out, size_t size) {
    size_t length = 0;
    for (size_t i = 0; i < text.length && length < size; i++) {
        out[length++] = text.data[i];
        if (i + 2 < text.length && fnmatch("%[2-9a-f][0-9a-f]*", text.data + i, FNM_CASEFOLD) == 0) {
            out[length - 1] = (char)strtol((char[]){text.data[i + 1], text.data[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
    }
    if (length < size)
        out[length] = '\0';
    return length < size;
}

// A revision's slashes are percent-encoded, but for those of a pull request. It becomes a path under refs/.
static bool take_revision(const char **text, HubName *name) {
    const char *start = *text;
    skip(text, "refs/pr/");
    *text += strcspn(*text, "/:?#");
    const char *revision = name->revision;
    return decode((Slice){start, (size_t)(*text - start)}, name->revision, sizeof name->revision) &&
           !revision[strspn(revision, NAME_BYTES "/")] && !strchr("./", revision[0]) && !strstr(revision, "..");
}

// A GGUF's path, or its folder's, serves as a tag. Any other file at the top stands for the repository.
static bool take_path(Slice path, Form form, HubName *name) {
    while (slice_ends_with(path, "/"))
        path.length--;
    if (form == FORM_WEB ? !decode(path, name->tag, sizeof name->tag)
                         : snprintf(name->tag, sizeof name->tag, "%.*s", (int)path.length, path.data) > HUB_MAX_TAG)
        return false;
    if (fnmatch("*.json", name->tag, FNM_PATHNAME) == 0 || fnmatch("*.safetensors", name->tag, FNM_PATHNAME) == 0 ||
        strcmp(name->tag, "README.md") == 0)
        name->tag[0] = '\0';
    return true;
}

// What follows the repository, unless that is a tag.
static bool take_place(const char *rest, Form form, HubName *name) {
    if (form == FORM_BARE || (*rest && !strchr("/?#", *rest)))
        return !*rest || strcmp(rest, "/") == 0;
    if (form == FORM_URI)
        return take_path(slice_of(rest + (*rest == '/')), form, name);
    const char *shown = strstr(rest, "show_file_info="); // a page with one GGUF's details open
    const bool has_route = skip(&rest, "/resolve/") || skip(&rest, "/blob/") || skip(&rest, "/tree/");
    if (has_route && !take_revision(&rest, name))
        return false;
    skip(&rest, "/");
    if (shown && skip(&shown, "show_file_info="))
        return take_path((Slice){shown, strcspn(shown, "&#")}, form, name);
    const Slice path = {rest, strcspn(rest, "?#")};
    return (has_route || !path.length) && take_path(path, form, name);
}

bool hub_name_parse(const char *text, HubName *name, Error *err) {
    const char *rest = text;
    const Form form = skip_site(&rest);
    const size_t owner = part_length(rest);
    const size_t repository = owner && rest[owner] == '/' ? part_length(rest + owner + 1) : 0;
    const size_t length = repository ? owner + 1 + repository : 0;
    *name = (HubName){.revision = HUB_MAIN};
    snprintf(name->repository, sizeof name->repository, "%.*s", (int)length, rest);
    rest += length;
    const bool begun = length && (!skip(&rest, "@") || take_revision(&rest, name));
    const bool tagged = rest[0] == ':' && rest[1];
    if (!begun || !(tagged || take_place(rest, form, name)))
        return FAIL(err, ERROR_INVALID, "'%s' is not a Hugging Face name, which is OWNER/REPO or OWNER/REPO:TAG", text);
    // Other programs spell "no tag" as "latest".
    return !tagged || strcasecmp(rest, ":latest") == 0 ||
           snprintf(name->tag, sizeof name->tag, "%s", rest + 1) <= HUB_MAX_TAG ||
           FAIL(err, ERROR_LIMIT, "a tag may be at most %d bytes long", HUB_MAX_TAG);
}

void hub_name_append_revision(const HubName *name, Buffer *out) {
    for (const char *byte = name->revision; *byte; byte++)
        buffer_printf(out, *byte == '/' ? "%%2F" : "%c", *byte);
}
