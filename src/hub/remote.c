#include "hub/remote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/sizes.h"
#include "hub/settings.h"

enum { MAX_PAGES = 1000, MAX_PAGE_BYTES = 64 << 20, MAX_SIZE_DIGITS = 15 };

// The hub's storage refuses to send a very large file in one answer.
static const uint64_t RANGE_BYTES = 8ULL << 30;

bool remote_open(Remote *remote, const HubName *name, const HubObserver *observer, Error *err) {
    *remote = (Remote){.name = name, .observer = observer};
    Buffer token = {0};
    if (hub_endpoint(&remote->endpoint, err) && hub_token(&token, err))
        remote->client = http_client_open(remote->endpoint.data, buffer_string(&token), observer, err);
    remote->has_token = token.length;
    buffer_free(&token);
    return remote->client;
}

void remote_close(Remote *remote) {
    http_client_close(remote->client);
    buffer_free(&remote->endpoint);
}

static bool explain_refusal(const Remote *remote, const HttpResponse *response, Error *err) {
    const Slice code = http_header(response, "X-Error-Code"), message = http_header(response, "X-Error-Message");
    const long status = response->status;
    if (status == 401 && (remote->token_is_refused || (remote->has_token && !slice_equals(code, "RepoNotFound"))))
        return FAIL(err, ERROR_IO, "the hub refused the token; check HF_TOKEN or the token file");
    if (slice_equals(code, "GatedRepo"))
        return FAIL(err, ERROR_IO, "the repository is gated: ask for access at https://huggingface.co/%s, %s",
                    remote->name->repository,
                    remote->has_token ? "with the account of your token" : "then set HF_TOKEN");
    if (slice_equals(code, "RevisionNotFound"))
        return FAIL(err, ERROR_IO, "the repository has no branch, tag or commit named %s", remote->name->revision);
    if (slice_equals(code, "EntryNotFound"))
        return FAIL(err, ERROR_IO, "the hub has no such file");
    // The hub does not tell a stranger whether a private repository exists.
    if (status == 401 || (status == 404 && !remote->commit[0]))
        return FAIL(err, ERROR_IO, "no such repository on the hub; if it is private, %s",
                    remote->has_token ? "your token cannot read it" : "set HF_TOKEN");
    return FAIL(err, ERROR_IO, "the hub answered with HTTP %ld%s%.*s", status, message.data ? ": " : "",
                (int)message.length, message.data ? message.data : "");
}

static bool is_granted(const HttpRequest *request, const HttpResponse *response) {
    return response->status / 100 == 2 || (response->status / 100 == 3 && !request->sink);
}

// An expired token is refused even for what anyone may read. If a stranger is refused too, the first answer says why.
static bool ask(Remote *remote, const HttpRequest *request, HttpResponse *response, Error *err) {
    if (!http_perform(remote->client, request, response, err))
        return false;
    if (is_granted(request, response))
        return true;
    const bool tries_without = response->status == 401 && remote->has_token && !remote->token_is_refused;
    explain_refusal(remote, response, err);
    if (!tries_without)
        return false;
    HttpRequest rest = *request;
    rest.start = request->end ? response->reached : 0;
    http_client_hide_token(remote->client, true);
    remote->token_is_refused = http_perform(remote->client, &rest, response, err) && is_granted(request, response);
    http_client_hide_token(remote->client, remote->token_is_refused);
    if (remote->token_is_refused)
        hub_notify(remote->observer, "the hub refused the token, which may have expired; going on without it");
    return remote->token_is_refused;
}

static bool collect_page(void *context, uint64_t offset, const char *data, size_t length, Error *err) {
    Buffer *page = context;
    if (offset + length > MAX_PAGE_BYTES)
        return FAIL(err, ERROR_LIMIT, "a page of the file list is larger than %d MiB", MAX_PAGE_BYTES >> 20);
    buffer_truncate(page, offset);
    buffer_append(page, data, length);
    return !page->failed || FAIL_MEMORY(err);
}

static bool add_page(const Buffer *page, FileList *files, Error *err) {
    json_object *entries;
    bool ok = (json_parse(page->data, page->length, &entries, err) && json_object_is_type(entries, json_type_array)) ||
              FAIL(err, ERROR_IO, "the server's answer is not a list of files; check HF_ENDPOINT and any proxy");
    for (size_t i = 0; ok && i < json_length(entries); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        if (!slice_equals(json_slice(json_member(entry, "type")), "directory"))
            ok = file_list_add(files, json_slice(json_member(entry, "path")), err);
    }
    json_object_put(entries);
    return ok;
}

// The header reads `<URL>; rel="next"`. Mirrors pass on the hub's own address there, so only its query is kept.
static Slice next_page_query(const HttpResponse *response) {
    const Slice links = http_header(response, "Link");
    const char *relation = links.data ? memmem(links.data, links.length, "rel=\"next\"", 10) : NULL;
    const char *start = relation ? memrchr(links.data, '<', (size_t)(relation - links.data)) : NULL;
    const char *query = start ? memchr(start, '?', (size_t)(relation - start)) : NULL;
    return query ? (Slice){query, strcspn(query, ">\r\n")} : (Slice){0};
}

// Leaves the next page's address in `url`, or nothing after the last page.
static bool list_page(Remote *remote, Buffer *url, FileList *files, Error *err) {
    Buffer page = {0};
    HttpResponse response = {0};
    const HttpRequest request = {.url = url->data, .sink = collect_page, .context = &page};
    const bool ok = ask(remote, &request, &response, err) && add_page(&page, files, err);
    const Slice query = next_page_query(&response);
    buffer_truncate(url, query.data ? strcspn(url->data, "?") : 0);
    buffer_append(url, query.data, query.length);
    buffer_free(&response.headers);
    buffer_free(&page);
    return ok;
}

bool remote_list(Remote *remote, FileList *files, Error *err) {
    Buffer url = {0};
    buffer_printf(&url, "%s/api/models/%s/tree/", remote->endpoint.data, remote->name->repository);
    hub_name_append_revision(remote->name, &url);
    buffer_append_string(&url, "?recursive=true");
    bool ok = true;
    for (int page = 0; ok && (url.length || url.failed); page++) {
        if (url.failed)
            ok = FAIL_MEMORY(err);
        else if (page == MAX_PAGES)
            ok = FAIL(err, ERROR_LIMIT, "the file list has more than %d pages", MAX_PAGES);
        else
            ok = list_page(remote, &url, files, err);
    }
    buffer_free(&url);
    file_list_sort(files);
    return ok;
}

static bool ask_for_file(Remote *remote, const char *path, HttpRequest request, HttpResponse *response, Error *err) {
    Buffer url = {0};
    buffer_printf(&url, "%s/%s/resolve/%s", remote->endpoint.data, remote->name->repository, remote->commit);
    if (!remote->commit[0])
        hub_name_append_revision(remote->name, &url);
    buffer_append_string(&url, "/");
    http_append_path(remote->client, &url, path);
    request.url = url.data;
    const bool ok = url.failed ? FAIL_MEMORY(err) : ask(remote, &request, response, err);
    buffer_free(&url);
    return ok;
}

// A large file is a link to storage elsewhere, and the plain headers then describe the link.
static Slice either_header(const HttpResponse *response, const char *linked, const char *plain) {
    const Slice value = http_header(response, linked);
    return value.data ? value : http_header(response, plain);
}

static Slice unquote_etag(Slice etag) {
    const char *quote = etag.data ? memchr(etag.data, '"', etag.length) : NULL;
    return quote ? (Slice){quote + 1, strcspn(quote + 1, "\"\r\n")} : etag;
}

// The commit and the checksum become file names.
static bool read_description(Remote *remote, const HttpResponse *response, RemoteFile *file, Error *err) {
    const Slice commit = http_header(response, "X-Repo-Commit");
    const Slice checksum = unquote_etag(either_header(response, "X-Linked-Etag", "ETag"));
    const Slice size = either_header(response, "X-Linked-Size", "Content-Length");
    if (!checksum_has_digits(commit, SHA1_DIGITS))
        return FAIL(err, ERROR_IO, "the hub gave no valid commit");
    if (!checksum_has_digits(checksum, SHA1_DIGITS) && !checksum_has_digits(checksum, SHA256_DIGITS))
        return FAIL(err, ERROR_IO, "the hub gave no valid checksum");
    if (!size.data || !size.length || size.length > MAX_SIZE_DIGITS || strspn(size.data, "0123456789") != size.length)
        return FAIL(err, ERROR_IO, "the hub gave no valid size");
    if (!remote->commit[0])
        snprintf(remote->commit, sizeof remote->commit, "%.*s", (int)commit.length, commit.data);
    snprintf(file->checksum, sizeof file->checksum, "%.*s", (int)checksum.length, checksum.data);
    file->size = strtoull(size.data, NULL, 10);
    return true;
}

bool remote_describe(Remote *remote, const char *path, RemoteFile *file, Error *err) {
    HttpResponse response = {0};
    file->path = path;
    const bool ok =
        ask_for_file(remote, path, (HttpRequest){0}, &response, err) && read_description(remote, &response, file, err);
    buffer_free(&response.headers);
    return ok || FAIL_IN(err, "%s", path);
}

bool remote_fetch(Remote *remote, const RemoteFile *file, uint64_t start, HttpSink *sink, void *context, Error *err) {
    HttpResponse response = {0};
    const HttpRequest request = {
        .sink = sink, .context = context, .start = start, .end = MIN(start + RANGE_BYTES, file->size)};
    const bool ok = ask_for_file(remote, file->path, request, &response, err);
    buffer_free(&response.headers);
    return ok;
}
