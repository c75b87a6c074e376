#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sizes.h"

enum { DEFAULT_STALL_SECONDS = 30, MAX_STALL_SECONDS = 86400, MAX_TOKEN_BYTES = 1 << 16 };

const char *hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_true(const char *value) {
    static const char *const TRUE_WORDS[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; value && i < COUNT_OF(TRUE_WORDS); i++)
        if (strcasecmp(value, TRUE_WORDS[i]) == 0)
            return true;
    return false;
}

bool hub_is_offline(void) {
    return is_true(hub_variable("HF_HUB_OFFLINE") ?: hub_variable("TRANSFORMERS_OFFLINE"));
}

long hub_stall_seconds(void) {
    const char *value = hub_variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? MIN(seconds, MAX_STALL_SECONDS) : DEFAULT_STALL_SECONDS;
}

// Replaces $NAME and ${NAME}. One that is not set stays as it is written.
static void append_with_variables(Buffer *out, const char *text) {
    static const char NAME_BYTES[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    for (const char *dollar; (dollar = strchr(text, '$'));) {
        const bool braced = dollar[1] == '{';
        const char *start = dollar + 1 + braced, *end = start + strspn(start, NAME_BYTES);
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        const char *value = !braced || slice_starts_with(slice_of(end), "}") ? getenv(name) : NULL;
        buffer_append(out, text, (size_t)((value ? dollar : end) - text));
        buffer_append_string(out, value ?: "");
        text = end + (value && braced);
    }
    buffer_append_string(out, text);
}

// No shell expands the "~" or "$HOME" in a variable that a service file or a container sets.
static bool append_expanded(Buffer *out, const char *path, const char *suffix, Error *err) {
    if (path[0] == '~' && (path[1] == '/' || !path[1])) {
        const char *home = hub_variable("HOME");
        const struct passwd *user = home ? NULL : getpwuid(getuid());
        if (!home && !user)
            return FAIL(err, ERROR_IO, "there is no home folder to hold the Hugging Face cache; set HF_HOME");
        buffer_append_string(out, home ? home : user->pw_dir);
        path++;
    }
    append_with_variables(out, path);
    while (out->length && out->data[out->length - 1] == '/')
        buffer_truncate(out, out->length - 1);
    buffer_append_string(out, suffix);
    return !out->failed || FAIL_MEMORY(err);
}

// `path` if it is set, else `name` under HF_HOME.
static bool append_location(Buffer *out, const char *path, const char *name, Error *err) {
    if (path)
        return append_expanded(out, path, "", err);
    const char *home = hub_variable("HF_HOME"), *caches = hub_variable("XDG_CACHE_HOME");
    if (!(home ? append_expanded(out, home, "/", err)
               : append_expanded(out, caches ? caches : "~/.cache", "/huggingface/", err)))
        return false;
    buffer_append_string(out, name);
    return !out->failed || FAIL_MEMORY(err);
}

bool hub_cache_root(HubRoot which, Buffer *out, Error *err) {
    const char *shared = hub_variable("HF_HUB_CACHE") ?: hub_variable("HUGGINGFACE_HUB_CACHE");
    return append_location(out, which == ROOT_FOR_DOWNLOADS ? hub_variable("LLAMA_CACHE") ?: shared : shared, "hub",
                           err);
}

static Slice without_last_slashes(const char *address) {
    Slice trimmed = slice_of(address);
    while (slice_ends_with(trimmed, "/"))
        trimmed.length--;
    return trimmed;
}

static Slice hugging_face_endpoint(void) {
    return without_last_slashes(hub_variable("HF_ENDPOINT") ?: "https://huggingface.co");
}

static Slice chosen_endpoint(void) {
    const char *other = hub_variable("MODEL_ENDPOINT");
    return other ? without_last_slashes(other) : hugging_face_endpoint();
}

bool hub_endpoint(Buffer *out, Error *err) {
    const Slice endpoint = chosen_endpoint();
    if (!strstr(endpoint.data, "://"))
        buffer_append_string(out, "https://");
    buffer_append(out, endpoint.data, endpoint.length);
    return !out->failed || FAIL_MEMORY(err);
}

// MODEL_ENDPOINT usually names another company's hub, which has no business with a login saved for Hugging Face.
static bool may_send_login(void) {
    const Slice chosen = chosen_endpoint(), own = hugging_face_endpoint();
    return chosen.length == own.length && strncasecmp(chosen.data, own.data, own.length) == 0 &&
           !is_true(hub_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
}

static bool read_token(Buffer *text, Error *err) {
    const char *variable = hub_variable("HF_TOKEN") ?: hub_variable("HUGGING_FACE_HUB_TOKEN");
    if (variable || !may_send_login()) {
        buffer_append_string(text, variable ?: "");
        return !text->failed || FAIL_MEMORY(err);
    }
    Buffer path = {0};
    Error no_home; // and so no token file
    const bool readable =
        append_location(&path, hub_variable("HF_TOKEN_PATH"), "token", &no_home) && access(path.data, R_OK) == 0;
    const bool ok = !readable || file_read_text(path.data, MAX_TOKEN_BYTES, text, err);
    buffer_free(&path);
    return ok;
}

// The token becomes a header, which a line break inside it would end.
static bool append_token(Buffer *out, const char *text, Error *err) {
    static const char SPACE[] = " \t\r\n";
    const char *start = text + strspn(text, SPACE), *end = start;
    while (isgraph((unsigned char)*end))
        end++;
    if (end[strspn(end, SPACE)])
        return FAIL(err, ERROR_INVALID, "the Hugging Face token holds white space or characters that no token has");
    buffer_append(out, start, (size_t)(end - start));
    return !out->failed || FAIL_MEMORY(err);
}

bool hub_token(Buffer *out, Error *err) {
    Buffer text = {0};
    const bool ok = read_token(&text, err) && append_token(out, buffer_string(&text), err);
    buffer_free(&text);
    return ok;
}
