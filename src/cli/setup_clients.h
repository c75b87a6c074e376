// What each client needs to be told about a server.
#pragma once

// Both texts are Jinja, over url, model, window, output and has_key.
typedef struct {
    const char *name, *alias;
    const char *advice; // where the settings go
    const char *settings;
} SetupClient;

// NULL if there is none.
const SetupClient *setup_client_find(const char *name);
