#pragma once

#include "heron.h"
#include "runtime/instance.h"

struct heron_model {
    Instance *instance;
    heron_model_info info;
};
