// The chat page at /. Its files, in web/, are compiled in.
#pragma once

#include <event2/http.h>
#include <stdbool.h>

// Answers a GET or HEAD of one of the files, which needs neither a key nor the model. False for any other request.
bool web_answer(struct evhttp_request *request);
