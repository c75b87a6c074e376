#pragma once

#include <pthread.h>

#include "base/error.h"

// The thread takes no signals, which stay with the program's own threads.
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err);

// The physical cores that this process may run on.
int physical_core_count(void);
