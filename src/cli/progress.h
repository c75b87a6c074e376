// The progress of work on files, on standard error: a bar on a terminal, and a few plain lines anywhere else.
#pragma once

#include "hub/pull.h"

typedef struct {
    const char *verb; // "downloading "
    bool terminal, line_open;
    const char *file; // the one being shown
    uint64_t first_done;
    double first_time, shown_time;
} Progress;

Progress progress_start(const char *verb);

// `context` is the Progress, and the counts are bytes. Another `file` pointer starts another line.
void progress_show(void *context, const char *file, uint64_t done, uint64_t total);

void progress_end_line(Progress *progress);

bool pull_with_progress(const HubName *name, Buffer *path, Error *err);
