#include <string.h>

#include "check.h"
#include "runtime/inbox.h"

typedef struct {
    int wakes;
    Buffer seen;
} Reader;

static void wake(void *user) {
    ((Reader *)user)->wakes++;
}

static void record(void *user, const Event *event) {
    Buffer *seen = &((Reader *)user)->seen;
    if (event->kind == EVENT_END)
        buffer_printf(seen, "end(%d %s)", event->result->reply_tokens, event->result->error.message);
    else
        buffer_printf(seen, "%d(%.*s) ", event->kind, (int)event->text.length, event->text.data);
}

static void events_outlive_their_callback_and_keep_their_order(UNUSED void **state) {
    Reader reader = {0};
    Inbox inbox;
    inbox_init(&inbox, wake, &reader);
    char text[] = "one";
    inbox_put(&inbox, &(Event){.kind = EVENT_START});
    inbox_put(&inbox, &(Event){.kind = EVENT_REASONING, .text = slice_of(text)});
    memcpy(text, "two", sizeof text);
    assert_false(inbox_take(&inbox, record));
    assert_false(inbox_take(&inbox, record));
    inbox_put(&inbox, &(Event){.kind = EVENT_TEXT, .text = slice_of(text)});
    inbox_put(&inbox, &(Event){.kind = EVENT_END, .result = &(JobResult){.reply_tokens = 2}});
    assert_true(inbox_take(&inbox, record));
    assert_string_equal(buffer_string(&reader.seen), "0() 1(one) 2(two) end(2 )");
    assert_int_equal(reader.wakes, 4);
    inbox_free(&inbox);
    buffer_free(&reader.seen);
}

static void a_lost_event_fails_the_request_and_leaves_no_gap(UNUSED void **state) {
    Reader reader = {0};
    Inbox inbox;
    inbox_init(&inbox, wake, &reader);
    inbox.waiting.failed = true;
    inbox_put(&inbox, &(Event){.kind = EVENT_TEXT, .text = slice_of("lost")});
    assert_false(inbox_take(&inbox, record));
    inbox_put(&inbox, &(Event){.kind = EVENT_TEXT, .text = slice_of("later")});
    inbox_put(&inbox, &(Event){.kind = EVENT_END, .result = &(JobResult){.reply_tokens = 2}});
    assert_true(inbox_take(&inbox, record));
    assert_string_equal(buffer_string(&reader.seen), "end(2 out of memory)");
    inbox_free(&inbox);
    buffer_free(&reader.seen);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_outlive_their_callback_and_keep_their_order),
        cmocka_unit_test(a_lost_event_fails_the_request_and_leaves_no_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
