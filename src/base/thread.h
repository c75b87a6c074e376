#pragma once

#include <locale.h>
#include <pthread.h>

#include "base/error.h"

// The thread takes no signals, which stay with the program's own threads.
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err);

// Makes this thread read and write numbers and dates as C does, whatever locale the program has set. Returns what
// uselocale takes to undo that.
locale_t use_plain_locale(void);
