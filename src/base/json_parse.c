// YAJL reads the text, and its callbacks build json-c's tree.
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <yajl/yajl_parse.h>

#include "base/file.h"
#include "base/json.h"
#include "base/sizes.h"
#include "base/thread.h"
#include "base/utf8.h"

enum { MAX_FILE_BYTES = 256 << 20, ESCAPE_BYTES = 6 };

// What Python writes for numbers that JSON lacks, and a number of the same length for YAJL to read in its place.
static const struct {
    const char *word, *stand_in;
    double value;
} NON_FINITE[] = {{"NaN", " 0 ", NAN}, {"Infinity", " 0      ", INFINITY}, {"-Infinity", " 0       ", -INFINITY}};

// Comes before each of YAJL's allocations.
typedef struct Block {
    LIST_ENTRY(Block) link;
} Block;

typedef struct {
    Slice text;
    Buffer patched; // what YAJL reads, if it would misread the text; every byte keeps its place
    Buffer key, digits;
    json_object *root, *open[JSON_MAX_DEPTH];
    int depth;
    LIST_HEAD(, Block) blocks;
    jmp_buf escape;
    Error *err;
} Builder;

// YAJL does not check its allocations, so one that fails must not return to it.
static _Noreturn void escape_for_memory(Builder *builder) {
    error_out_of_memory(builder->err);
    longjmp(builder->escape, 1);
}

static void *reallocate(void *user, void *old, size_t size) {
    Builder *builder = user;
    Block *block = old ? (Block *)old - 1 : NULL;
    if (block)
        LIST_REMOVE(block, link);
    Block *moved = realloc(block, sizeof *block + size);
    if (!moved) {
        free(block);
        escape_for_memory(builder);
    }
    LIST_INSERT_HEAD(&builder->blocks, moved, link);
    return moved + 1;
}

static void *allocate(void *user, size_t size) {
    return reallocate(user, NULL, size);
}

// The blocks are all freed at the end.
static void keep(void *user, void *memory) {
    (void)user, (void)memory;
}

// Puts a value into the innermost open container.
static int attach(Builder *builder, json_object *value) {
    json_object *parent = builder->depth ? builder->open[builder->depth - 1] : NULL;
    if (!parent) {
        builder->root = value;
    } else if (json_object_is_type(parent, json_type_object)) {
        if (!json_add(parent, buffer_string(&builder->key), value))
            escape_for_memory(builder);
    } else if (json_object_array_add(parent, value) != 0) {
        json_object_put(value);
        escape_for_memory(builder);
    }
    return true;
}

static int attach_new(Builder *builder, json_object *value) {
    if (!value)
        escape_for_memory(builder);
    return attach(builder, value);
}

static int on_null(void *builder) {
    return attach(builder, NULL);
}

static int on_boolean(void *builder, int truth) {
    return attach_new(builder, json_object_new_boolean(truth));
}

static json_object *new_number(const char *digits) {
    if (!strpbrk(digits, ".eE")) {
        errno = 0;
        const int64_t integer = strtoll(digits, NULL, 10);
        if (!errno)
            return json_object_new_int64(integer);
        errno = 0;
        const uint64_t natural = strtoull(digits, NULL, 10);
        if (!errno && *digits != '-')
            return json_object_new_uint64(natural);
    }
    const locale_t callers = use_plain_locale();
    const double real = strtod(digits, NULL);
    uselocale(callers);
    return json_object_new_double_s(real, digits);
}

// Which of NON_FINITE the text has at `at`, or -1.
static int non_finite_at(Slice text, size_t at) {
    for (size_t i = 0; i < COUNT_OF(NON_FINITE); i++)
        if (slice_starts_with((Slice){text.data + at, text.length - at}, NON_FINITE[i].word))
            return (int)i;
    return -1;
}

static int on_number(void *user, const char *digits, size_t length) {
    Builder *builder = user;
    const char *patched = builder->patched.data;
    const int word = patched && digits > patched ? non_finite_at(builder->text, (size_t)(digits - patched) - 1) : -1;
    if (word >= 0)
        return attach_new(builder, json_object_new_double(NON_FINITE[word].value));
    buffer_truncate(&builder->digits, 0);
    buffer_append(&builder->digits, digits, length);
    return attach_new(builder, builder->digits.failed ? NULL : new_number(builder->digits.data));
}

static int on_string(void *builder, const unsigned char *bytes, size_t length) {
    return attach_new(builder, json_object_new_string_len((const char *)bytes, (int)length));
}

static int on_key(void *user, const unsigned char *bytes, size_t length) {
    Builder *builder = user;
    buffer_truncate(&builder->key, 0);
    json_key_encode((Slice){(const char *)bytes, length}, &builder->key);
    if (builder->key.failed)
        escape_for_memory(builder);
    return true;
}

static int open_container(Builder *builder, json_object *container) {
    attach_new(builder, container);
    if (builder->depth == JSON_MAX_DEPTH)
        return FAIL(builder->err, ERROR_LIMIT, "JSON is nested more than %d deep", JSON_MAX_DEPTH);
    builder->open[builder->depth++] = container;
    return true;
}

static int on_object(void *builder) {
    return open_container(builder, json_object_new_object());
}

static int on_array(void *builder) {
    return open_container(builder, json_object_new_array_ext(2)); // most are short, such as a tokenizer's merges
}

static int on_close(void *builder) {
    ((Builder *)builder)->depth--;
    return true;
}

static void patch(Builder *builder, size_t at, const char *replacement) {
    Buffer *patched = &builder->patched;
    if (!patched->length) {
        buffer_append(patched, builder->text.data, builder->text.length);
        buffer_append_string(patched, " "); // so that YAJL finds the end of every number in this text
    }
    if (patched->failed)
        escape_for_memory(builder);
    memcpy(patched->data + at, replacement, strlen(replacement)); // NOLINT(bugprone-not-null-terminated-result)
}

// Whether an escape for a surrogate stands at `at`, with one of `second_digits`.
static bool is_surrogate(Slice text, size_t at, const char *second_digits) {
    const unsigned char *escape = (const unsigned char *)text.data + at;
    return at + ESCAPE_BYTES <= text.length && escape[0] == '\\' && escape[1] == 'u' &&
           (escape[2] == 'd' || escape[2] == 'D') && escape[3] && strchr(second_digits, escape[3]) &&
           isxdigit(escape[4]) && isxdigit(escape[5]);
}

// YAJL refuses NaN, and swallows what follows half a surrogate pair, as when JavaScript cuts text inside an emoji.
static void patch_for_yajl(Builder *builder) {
    static const char HIGH[] = "89abAB", LOW[] = "cdefCDEF";
    const Slice text = builder->text;
    bool in_string = false;
    for (size_t at = 0; at < text.length; at++) {
        const char byte = text.data[at];
        if (byte == '"') {
            in_string = !in_string;
        } else if (byte == '\\') {
            const bool is_high = is_surrogate(text, at, HIGH);
            if (is_high && is_surrogate(text, at + ESCAPE_BYTES, LOW))
                at += ESCAPE_BYTES;
            else if (is_high || is_surrogate(text, at, LOW))
                patch(builder, at, "\\ufffd");
            at++;
        } else if (!in_string && (byte == 'N' || byte == 'I' || byte == '-')) {
            const int word = non_finite_at(text, at);
            if (word >= 0) {
                patch(builder, at, NON_FINITE[word].stand_in);
                at += strlen(NON_FINITE[word].word) - 1;
            }
        }
    }
}

static bool build(Builder *builder, size_t start) {
    static const yajl_callbacks CALLBACKS = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_object,
        .yajl_map_key = on_key,
        .yajl_end_map = on_close,
        .yajl_start_array = on_array,
        .yajl_end_array = on_close,
    };
    patch_for_yajl(builder);
    const Slice text = builder->patched.length ? slice_of_buffer(&builder->patched) : builder->text;
    yajl_handle parser = yajl_alloc(&CALLBACKS, &(yajl_alloc_funcs){allocate, reallocate, keep, builder}, builder);
    yajl_config(parser, yajl_dont_validate_strings, 1);  // its check lets overlong forms through
    yajl_config(parser, yajl_allow_trailing_garbage, 1); // and this one, a string that is left open
    yajl_status status = yajl_parse(parser, (const unsigned char *)text.data + start, text.length - start);
    const size_t end = start + yajl_get_bytes_consumed(parser);
    if (status == yajl_status_ok)
        status = yajl_complete_parse(parser);
    if (status == yajl_status_client_canceled)
        return false;
    if (status == yajl_status_ok && !slice_trim((Slice){text.data + end, text.length - end}).length)
        return true;
    const char *cause =
        status == yajl_status_ok ? "text follows the value" : (char *)yajl_get_error(parser, 0, NULL, 0);
    return FAIL(builder->err, ERROR_INVALID, "invalid JSON at byte %zu: %.*s", MIN(end, builder->text.length),
                (int)strcspn(cause, ".\n"), cause);
}

static bool try_build(Builder *builder) {
    if (setjmp(builder->escape))
        return false;
    return build(builder, utf8_mark_length(builder->text.data, builder->text.length));
}

bool json_parse(const char *text, size_t length, json_object **out, Error *err) {
    *out = NULL;
    if (length > INT_MAX)
        return FAIL(err, ERROR_LIMIT, "JSON text is larger than 2 GiB");
    const size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return FAIL(err, ERROR_INVALID, "invalid JSON at byte %zu: it is not UTF-8", valid);
    Builder builder = {.text = {length ? text : "", length}, .err = err};
    const bool ok = try_build(&builder);
    for (Block *block = LIST_FIRST(&builder.blocks), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        free(block);
    }
    buffer_free(&builder.patched);
    buffer_free(&builder.key);
    buffer_free(&builder.digits);
    if (ok)
        *out = builder.root;
    else
        json_object_put(builder.root);
    return ok;
}

json_object *json_literal(const char *text) {
    json_object *value;
    Error ignored;
    json_parse(text, strlen(text), &value, &ignored);
    return value;
}

json_object *json_read_file(const char *path, Error *err) {
    Buffer text = {0};
    json_object *root = NULL;
    if (file_read_all(path, MAX_FILE_BYTES, &text, err)) {
        if (!json_parse(text.data, text.length, &root, err)) {
            error_prefix(err, "%s", path);
        } else if (!json_object_is_type(root, json_type_object)) {
            error_set(err, ERROR_BAD_FILE, "%s does not hold a JSON object", path);
            json_object_put(root);
            root = NULL;
        }
    }
    buffer_free(&text);
    return root;
}
