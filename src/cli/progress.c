#include "cli/progress.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "base/utf8.h"

static const double REDRAW_SECONDS = 0.1;
static const double PLAIN_LINE_SECONDS = 30;

enum { DEFAULT_COLUMNS = 80, MIN_BAR_COLUMNS = 10, MAX_BAR_COLUMNS = 40, NAME_COLUMNS = 24 };

typedef struct {
    char text[24];
} Label;

static Label size_label(double bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.95 && unit + 1 < COUNT_OF(UNITS); unit++)
        bytes /= 1000;
    Label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit ? 1 : 0, bytes, UNITS[unit]);
    return label;
}

static Label time_label(double seconds) {
    const unsigned whole = (unsigned)MIN(seconds + 0.5, 99 * 3600);
    Label label;
    if (whole >= 3600)
        snprintf(label.text, sizeof label.text, "%uh%02um", whole / 3600, whole / 60 % 60);
    else
        snprintf(label.text, sizeof label.text, "%um%02us", whole / 60, whole % 60);
    return label;
}

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
}

// A line that wraps cannot be redrawn, so it is cut to the terminal: a long name loses its start, as its tag ends it.
static void draw_bar(const char *name, double fraction, const char *figures) {
    const int columns = terminal_columns() - 1, room = columns - (int)strlen(figures) - (int)strlen(" [] ");
    const int name_columns = MAX(NAME_COLUMNS, room - MAX_BAR_COLUMNS);
    const int bar_columns = MIN(room - name_columns, MAX_BAR_COLUMNS);
    char bar[MAX_BAR_COLUMNS + sizeof " []"] = "", line[PATH_MAX];
    if (bar_columns >= MIN_BAR_COLUMNS) {
        snprintf(bar, sizeof bar, " [%*s]", bar_columns, "");
        memset(bar + 2, '=', (size_t)(fraction * bar_columns));
    }
    const int shown = MIN(name_columns, 2 * NAME_COLUMNS);
    snprintf(line, MIN(sizeof line, (size_t)columns + 1), "%-*s%s %s", shown, name + MAX((int)strlen(name) - shown, 0),
             bar, figures);
    utf8_make_printable(line);
    fprintf(stderr, "\r%s\033[K", line);
}

void progress_end_line(Progress *progress) {
    if (progress->line_open)
        fputc('\n', stderr);
    progress->line_open = false;
}

static void show_notice(void *context, const char *line) {
    progress_end_line(context);
    fprintf(stderr, "%s\n", line);
}

static void print_plain(Progress *progress, const char *verb, const char *figures) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s%s: %s", verb, progress->file, figures);
    utf8_make_printable(line);
    show_notice(progress, line);
}

static void show_figures(Progress *progress, uint64_t done, uint64_t total, double elapsed) {
    const double fraction = (double)done / (double)total;
    const double speed = elapsed > 0 ? (double)(done - progress->first_done) / elapsed : 0;
    const double seconds = done == total ? elapsed : speed > 0 ? (double)(total - done) / speed : 0;
    char figures[128];
    snprintf(figures, sizeof figures, "%3d%% of %8s %8s/s %6s", (int)(fraction * 100), size_label((double)total).text,
             size_label(speed).text, speed > 0 ? time_label(seconds).text : "");
    if (!progress->terminal) {
        print_plain(progress, "", figures);
        return;
    }
    draw_bar(progress->file, fraction, figures);
    progress->line_open = true;
    if (done == total)
        progress_end_line(progress);
}

void progress_show(void *context, const char *file, uint64_t done, uint64_t total) {
    Progress *progress = context;
    const double now = clock_seconds(), unshown = now - progress->shown_time;
    const bool starting = file != progress->file || done < progress->first_done;
    if (starting) {
        progress->file = file;
        progress->first_done = done;
        progress->first_time = now;
    }
    if (!starting && (progress->terminal ? unshown < REDRAW_SECONDS && done < total : unshown < PLAIN_LINE_SECONDS))
        return;
    progress->shown_time = now;
    if (starting && !progress->terminal)
        print_plain(progress, done ? "resuming " : progress->verb, size_label((double)total).text);
    else
        show_figures(progress, done, total, now - progress->first_time);
}

Progress progress_start(const char *verb) {
    const char *kind = getenv("TERM");
    return (Progress){verb, .terminal = isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0)};
}

bool pull_with_progress(const HubName *name, Buffer *path, Error *err) {
    Progress progress = progress_start("downloading ");
    const HubObserver observer = {.progress = progress_show, .notice = show_notice, .context = &progress};
    const bool ok = hub_pull(name, &observer, path, err);
    progress_end_line(&progress);
    return ok;
}
