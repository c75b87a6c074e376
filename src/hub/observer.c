#include "hub/observer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

void hub_notify(const HubObserver *observer, const char *format, ...) {
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    utf8_make_printable(line);
    observer->notice(observer->context, line);
}
