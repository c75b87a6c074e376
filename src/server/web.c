// The chat page at /. Its files, in web/, are compiled in.
#include <string.h>

#include "base/sizes.h"
#include "server/http/respond.h"
#include "server/routes.h"

// The page shows what a model wrote. Should it ever slip, the browser still runs, loads and sends nothing for that
// text, and refuses to parse a string as HTML.
static const char POLICY[] = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                             "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                             "require-trusted-types-for 'script'; trusted-types 'none'";

#define HTML "text/html; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"

// Those that index.html loads, from /web/.
#define ASSETS(X)                            \
    X(style, css, "text/css; charset=utf-8") \
    X(icon, svg, "image/svg+xml")            \
    X(api, js, SCRIPT)                       \
    X(chat, js, SCRIPT)                      \
    X(dom, js, SCRIPT)                       \
    X(figures, js, SCRIPT)                   \
    X(inline, js, SCRIPT)                    \
    X(main, js, SCRIPT)                      \
    X(markdown, js, SCRIPT)                  \
    X(turn, js, SCRIPT)

// WEB_FOLDER comes from the build.
#define EMBED(name, suffix, type)                                                                           \
    __asm__(".pushsection .rodata\nweb_file_" #name ":\n.incbin \"" WEB_FOLDER "/" #name "." #suffix "\"\n" \
            ".byte 0\n.popsection");                                                                        \
    extern const char web_file_##name[] __attribute__((visibility("hidden")));
EMBED(index, html, HTML)
ASSETS(EMBED)

typedef struct {
    const char *path, *type, *text;
} WebFile;

#define LIST(name, suffix, type) {"/web/" #name "." #suffix, type, web_file_##name},
static const WebFile FILES[] = {{"/", HTML, web_file_index}, {"/index.html", HTML, web_file_index}, ASSETS(LIST)};

static const WebFile *find_file(const char *path) {
    for (const WebFile *file = FILES; file < FILES + COUNT_OF(FILES); file++)
        if (strcmp(path, file->path) == 0)
            return file;
    return NULL;
}

bool web_answer(struct evhttp_request *request) {
    const WebFile *file = find_file(http_path(request));
    if (!file || !(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)))
        return false;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Security-Policy", POLICY);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Referrer-Policy", "same-origin"); // no-referrer can make the page's own Origin null
    evhttp_add_header(headers, "Cache-Control", "no-cache");      // another version may take this port tomorrow
    Buffer body = {0};
    buffer_append_string(&body, file->text);
    http_send(request, HTTP_OK, file->type, &body);
    buffer_free(&body);
    return true;
}
