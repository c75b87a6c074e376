#include "api/boundary.h"

#include <string.h>

#include "base/sizes.h"
#include "base/utf8.h"

enum { MAX_STRUCT_BYTES = 4096 }; // a size beyond this was never set

static size_t size_of(const void *given) {
    return *(const size_t *)given;
}

bool sized_check(const void *given, const char *name, Error *err) {
    if (!given)
        return FAIL(err, ERROR_INVALID, "the %s is NULL", name);
    const size_t size = size_of(given);
    return (size > sizeof size && size <= MAX_STRUCT_BYTES && size % sizeof size == 0) ||
           FAIL(err, ERROR_INVALID, "the %s has a size of %zu; set it to sizeof(%s)", name, size, name);
}

bool sized_read(void *own, size_t own_size, const void *given, const char *name, Error *err) {
    if (!sized_check(given, name, err))
        return false;
    for (size_t at = own_size; at < size_of(given); at++)
        if (((const char *)given)[at])
            return FAIL(err, ERROR_UNSUPPORTED, "the %s sets a field, at byte %zu, that libheron %s does not have",
                        name, at, heron_version());
    memset(own, 0, own_size);
    memcpy(own, given, MIN(own_size, size_of(given)));
    return true;
}

bool sized_read_at(void *own, size_t own_size, const void *given, size_t index, const char *name, Error *err) {
    if (!sized_check(given, name, err))
        return false;
    const void *element = (const char *)given + index * size_of(given);
    if (size_of(element) != size_of(given))
        return FAIL(err, ERROR_INVALID, "the %s has a size of %zu, but the first has %zu", name, size_of(element),
                    size_of(given));
    return sized_read(own, own_size, element, name, err);
}

void sized_write(void *given, const void *own, size_t own_size) {
    const size_t size = size_of(given);
    memset(given, 0, size);
    memcpy(given, own, MIN(own_size, size));
    *(size_t *)given = size;
}

// The engine gives its advice in the program's flags.
static const struct {
    const char *flag, *option;
} SPELLINGS[] = {
    {" --ctx-size ", " context_length "},     {"--parallel 1 --cache-ram 0", "with parallel_slots 1"},
    {" --n-gpu-layers ", " gpu_layers "},     {"pass --cpu", "choose the backend \"cpu\""},
    {" --n-cpu-moe ", " cpu_expert_layers "}, {"restart heron", "restart it"},
    {"--pooling ", "the option pooling "},
};

static void respell(const char *text, heron_error *error) {
    size_t length = 0;
    while (*text) {
        const char *piece = text;
        size_t taken = 1, given = 1;
        for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++)
            if (strncmp(text, SPELLINGS[i].flag, strlen(SPELLINGS[i].flag)) == 0) {
                piece = SPELLINGS[i].option;
                taken = strlen(SPELLINGS[i].flag);
                given = strlen(piece);
            }
        if (length + given >= sizeof error->message)
            break;
        memcpy(error->message + length, piece, given);
        length += given;
        text += taken;
    }
    error->message[utf8_valid_length(error->message, length)] = '\0';
}

heron_status api_fail_as(heron_status status, const char *message, heron_error *error) {
    if (error)
        respell(message, error);
    return status;
}

static heron_status status_of(ErrorCode code) {
    switch (code) {
    case ERROR_NONE:
    case ERROR_INVALID:
        break;
    case ERROR_BAD_FILE:
        return HERON_ERROR_BAD_FILE;
    case ERROR_UNSUPPORTED:
        return HERON_ERROR_UNSUPPORTED;
    case ERROR_LIMIT:
        return HERON_ERROR_LIMIT;
    case ERROR_CONTEXT:
        return HERON_ERROR_CONTEXT;
    case ERROR_IO:
        return HERON_ERROR_IO;
    case ERROR_MEMORY:
        return HERON_ERROR_MEMORY;
    case ERROR_COMPUTE:
        return HERON_ERROR_DEVICE;
    }
    return HERON_ERROR_INVALID;
}

heron_status api_fail(const Error *cause, heron_error *error) {
    return api_fail_as(status_of(cause->code), cause->message, error);
}
