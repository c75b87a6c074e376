// What belongs to the whole process: the version and the log.
#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "heron.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static heron_log_function log_function;
static void *log_user;

const char *heron_version(void) {
    return VERSION_TEXT(HERON_VERSION_MAJOR, HERON_VERSION_MINOR, HERON_VERSION_PATCH);
}

static void forward_line(LogLevel level, const char *line) {
    static const heron_log_level LEVELS[] = {
        [LOG_INFO] = HERON_LOG_INFO, [LOG_WARNING] = HERON_LOG_WARNING, [LOG_ERROR] = HERON_LOG_ERROR};
    pthread_mutex_lock(&log_lock);
    if (log_function)
        log_function(LEVELS[level], line, log_user);
    pthread_mutex_unlock(&log_lock);
}

void heron_set_log(heron_log_function function, void *user) {
    pthread_mutex_lock(&log_lock);
    log_function = function;
    log_user = user;
    pthread_mutex_unlock(&log_lock);
    log_set_sink(forward_line);
}

void heron_free(void *memory) {
    free(memory);
}
