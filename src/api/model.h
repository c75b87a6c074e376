#pragma once

#include "chat/session.h"
#include "heron.h"

struct heron_model {
    Session *session;
    heron_model_info info;
};
