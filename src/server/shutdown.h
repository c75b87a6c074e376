// The deadline for stopping, and SIGINT and SIGTERM for the rest of the process's life.
#pragma once

// Returns a descriptor from which a byte can be read for each signal, or -1 with errno set. The process exits with
// status 0 no later than 4.5 s after the first, whatever it is doing then.
int shutdown_catch_signals(void);

// After that call: the process exits with status 1 no later than 4.5 s from now.
void shutdown_after_failure(void);
