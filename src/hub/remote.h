// One repository on the hub: what it holds, and its files' bytes.
#pragma once

#include "hub/checksum.h"
#include "hub/file_list.h"
#include "hub/http.h"

typedef struct {
    HttpClient *client;
    Buffer endpoint;
    const char *repository; // borrowed
    bool has_token;
    char commit[SHA1_DIGITS + 1]; // empty until the first remote_describe; every later request names it
} Remote;

typedef struct {
    const char *path; // borrowed
    char checksum[SHA256_DIGITS + 1];
    uint64_t size;
} RemoteFile;

// Makes no request. Close it even if this fails.
bool remote_open(Remote *remote, const char *repository, const HubObserver *observer, Error *err);
void remote_close(Remote *remote);

bool remote_list(Remote *remote, FileList *files, Error *err);
bool remote_describe(Remote *remote, const char *path, RemoteFile *file, Error *err);
bool remote_fetch(Remote *remote, const char *path, uint64_t start, HttpSink *sink, void *context, Error *err);
