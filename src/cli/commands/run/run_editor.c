#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "base/sizes.h"
#include "cli/commands/run/terminal.h"

enum { HISTORY_LENGTH = 1000 };

struct Editor {
    EditLine *line;
    History *history;
    FILE *screen;
};

static char *prompt_text(EditLine *line) {
    (void)line;
    return "> ";
}

static unsigned char insert_newline(EditLine *line, wint_t key) {
    (void)key;
    return el_winsertstr(line, L"\n") == 0 ? CC_REFRESH : CC_ERROR;
}

// Enter sends the message, unless it follows a backslash at the very end.
static unsigned char send_or_continue(EditLine *line, wint_t key) {
    const LineInfoW *text = el_wline(line);
    if (text->cursor == text->lastchar && text->cursor > text->buffer && text->cursor[-1] == L'\\') {
        el_deletestr(line, 1);
        return insert_newline(line, key);
    }
    el_wpush(line, L"\030\n"); // bound to ed-newline, which cannot be called from here
    return CC_NORM;
}

static unsigned char clear_line(EditLine *line, wint_t key) {
    (void)key;
    const LineInfoW *text = el_wline(line);
    const int length = (int)(text->lastchar - text->buffer);
    el_cursor(line, length);
    el_deletestr(line, length);
    return CC_REFRESH;
}

static unsigned char suspend(EditLine *line, wint_t key) {
    (void)line, (void)key;
    kill(0, SIGTSTP);
    return CC_REDISPLAY;
}

// A terminal marks both ends of a paste, so that its newlines and tabs are text and not keys.
static unsigned char insert_paste(EditLine *line, wint_t key) {
    (void)key;
    static const wchar_t END[] = L"\033[201~";
    const size_t end_length = COUNT_OF(END) - 1;
    size_t matched = 0;
    wchar_t typed, previous = 0;
    while (matched < end_length && el_wgetc(line, &typed) == 1) {
        if (typed != END[matched]) { // what looked like the end mark was text
            for (size_t i = 0; i < matched; i++)
                el_winsertstr(line, (wchar_t[]){END[i], 0});
            matched = 0;
        }
        if (typed == END[matched])
            matched++;
        else if (!(typed == L'\r' && previous == L'\n')) // the terminal is set to swap the two, so this is CR LF
            el_winsertstr(line, (wchar_t[]){typed == L'\r' ? L'\n' : typed, 0});
        previous = typed;
    }
    return CC_REFRESH;
}

static void bind_keys(EditLine *line) {
    el_wset(line, EL_ADDFN, L"heron-send", L"Send the message", send_or_continue);
    el_wset(line, EL_ADDFN, L"heron-newline", L"Begin another line", insert_newline);
    el_wset(line, EL_ADDFN, L"heron-clear", L"Clear the message", clear_line);
    el_wset(line, EL_ADDFN, L"heron-paste", L"Insert pasted text", insert_paste);
    el_wset(line, EL_ADDFN, L"heron-suspend", L"Suspend the program", suspend);
    static const char *const KEYS[][2] = {
        {"^J", "heron-send"},          {"^M", "heron-send"},         {"^X^J", "ed-newline"},
        {"\\e^J", "heron-newline"},    {"\\e^M", "heron-newline"},   {"^C", "heron-clear"},
        {"^Z", "heron-suspend"},       {"\\e[200~", "heron-paste"},  {"^I", "ed-insert"},
        {"^W", "ed-delete-prev-word"}, {"^R", "em-inc-search-prev"}, {"\\e[3~", "ed-delete-next-char"},
        {"\\e[1;5D", "ed-prev-word"},  {"\\e[1;5C", "em-next-word"},
    };
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        el_set(line, EL_BIND, KEYS[i][0], KEYS[i][1], NULL);
    el_set(line, EL_SETTY, "-d", "-isig", NULL); // as a key, Ctrl-C cannot land between a check and a read
}

Editor *editor_open(Error *err) {
    if (!setlocale(LC_CTYPE, "C.UTF-8")) { // libedit decodes keys by the locale, which is often unset
        error_set(err, ERROR_UNSUPPORTED, "cannot edit text: the C.UTF-8 locale is missing");
        return NULL;
    }
    Editor *editor = calloc(1, sizeof *editor);
    if (editor) {
        editor->screen = isatty(STDOUT_FILENO) ? stdout : stderr;
        editor->line = el_init("heron", stdin, editor->screen, stderr);
        editor->history = history_init();
    }
    if (!editor || !editor->line || !editor->history) {
        editor_close(editor);
        error_out_of_memory(err);
        return NULL;
    }
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LENGTH);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_PROMPT, prompt_text);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1); // restores the terminal on Ctrl-Z or a kill, and follows its size
    bind_keys(editor->line);
    return editor;
}

void editor_close(Editor *editor) {
    if (!editor)
        return;
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    free(editor);
}

static void mark_pastes(const Editor *editor, bool on) {
    if (terminal_is_capable(editor->screen))
        fputs(on ? "\033[?2004h" : "\033[?2004l", editor->screen);
    fflush(editor->screen);
}

bool editor_read(Editor *editor, Slice *message) {
    int count;
    mark_pastes(editor, true);
    char *text = (char *)el_gets(editor->line, &count); // libedit's own buffer, which it never reads again
    if (!text)
        fputc('\n', editor->screen);
    mark_pastes(editor, false);
    if (!text)
        return false;
    size_t length = strlen(text);
    while (length && text[length - 1] == '\n')
        text[--length] = '\0';
    HistEvent event;
    if (length)
        history(editor->history, &event, H_ENTER, text);
    *message = (Slice){text, length};
    return true;
}
