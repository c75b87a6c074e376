// The functions that every template can call.
#include <time.h>

#include "base/sizes.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

static Value global_range(Runtime *run, const Call *call) {
    const bool stop_only = call->values[1].kind == VALUE_ABSENT;
    const int64_t start = stop_only ? 0 : value_as_index(run, call->values[0]);
    const int64_t stop = value_as_index(run, call->values[stop_only ? 0 : 1]);
    const int64_t step = call->values[2].kind == VALUE_ABSENT ? 1 : value_as_index(run, call->values[2]);
    if (step == 0)
        runtime_fail(run, "a range's step cannot be zero");
    const int64_t count = step > 0 ? DIVIDE_UP(stop - start, step) : DIVIDE_UP(start - stop, -step);
    if (count > JINJA_MAX_RANGE)
        runtime_fail_limit(run, "items in a range", JINJA_MAX_RANGE);
    const Value range = {.kind = VALUE_RANGE, .range = {start, step, (size_t)MAX(count, 0)}};
    return value_with_origin(range, MAX(stop_only ? 0 : call->values[0].origin, call->values[2].origin));
}

static void add_pairs(Runtime *run, Dict *dict, Value source) {
    const List pairs = value_items(run, source.kind == VALUE_DICT ? dict_pairs(run, source.dict) : source);
    for (size_t i = 0; i < pairs.count; i++) {
        const List pair = value_items(run, pairs.items[i]);
        if (pair.count != 2)
            runtime_fail(run, "expected pairs of a key and a value");
        dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

// The variant is the kind: a dict or a namespace.
static Value global_dict(Runtime *run, const Call *call) {
    const Arguments *arguments = &call->rest;
    if (arguments->positional.count > 1)
        runtime_fail(run, "expected at most one argument without a name");
    const Value result = dict_new(run);
    if (arguments->positional.count)
        add_pairs(run, result.dict, arguments->positional.items[0]);
    for (size_t i = 0; i < arguments->keywords.count; i++)
        dict_set(run, result.dict, arguments->keywords.entries[i].key, arguments->keywords.entries[i].value);
    return value_with_kind(result, (ValueKind)call->variant);
}

static Value global_raise_exception(Runtime *run, const Call *call) {
    const char *message = text_terminate(run, value_text(run, call->values[0]));
    error_set(run->err, ERROR_INVALID, "%s", *message ? message : "raise_exception was called with an empty message");
    runtime_escape(run);
}

static Value global_strftime_now(Runtime *run, const Call *call) {
    const Text format = value_as_text(run, call->values[0]);
    const time_t now = time(NULL);
    struct tm local;
    char printed[1024];
    runtime_spend(run, sizeof printed);
    const size_t length = strftime(printed, sizeof printed, text_terminate(run, format), localtime_r(&now, &local));
    if (!length && format.length)
        runtime_fail_limit(run, "bytes in a date", sizeof printed - 1);
    const size_t start = output_position(run);
    output_text(run, (Text){.bytes = printed, .length = length, .origin = text_overall_origin(run, format)});
    return value_string(output_take(run, start));
}

const Builtin JINJA_GLOBALS[] = {
    {"dict", global_dict, .variant = VALUE_DICT, .variadic = true},
    {"namespace", global_dict, .variant = VALUE_NAMESPACE, .variadic = true},
    {"raise_exception", global_raise_exception, {"message"}, .required = 1},
    {"range", global_range, {"start", "stop", "step"}, .required = 1},
    {"strftime_now", global_strftime_now, {"format"}, .required = 1},
    {0},
};
