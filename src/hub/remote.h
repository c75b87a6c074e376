// One repository on the hub: what it holds, and its files' bytes.
#pragma once

#include "hub/checksum.h"
#include "hub/file_list.h"
#include "hub/http.h"
#include "hub/name.h"

typedef struct {
    HttpClient *client;
    Buffer endpoint;
    const HubName *name; // borrowed, like the next
    const HubObserver *observer;
    bool has_token, token_is_refused;
    char commit[SHA1_DIGITS + 1]; // empty until the first remote_describe; every later request names it
} Remote;

typedef struct {
    const char *path; // borrowed
    char checksum[SHA256_DIGITS + 1];
    uint64_t size;
} RemoteFile;

// Makes no request. Close it even if this fails.
bool remote_open(Remote *remote, const HubName *name, const HubObserver *observer, Error *err);
void remote_close(Remote *remote);

bool remote_list(Remote *remote, FileList *files, Error *err);
bool remote_describe(Remote *remote, const char *path, RemoteFile *file, Error *err);
// Fetches the next range, which may end before the file does.
bool remote_fetch(Remote *remote, const RemoteFile *file, uint64_t start, HttpSink *sink, void *context, Error *err);
