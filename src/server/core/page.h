// Replies that the loop writes at once, from what it knows. These are the pages of every dialect.
#pragma once

#include "server/core/service.h"

typedef struct {
    Service *service; // its model has loaded
    struct evhttp_request *request;
    const char *rest; // of the path, after the route's; not decoded
    Owner owner;
} PageRequest;

typedef bool PageWriter(const PageRequest *page, Buffer *out, ApiError *error);

PageWriter page_health, page_metrics, page_models, page_model;
