// crane-serve's own routes, most of which it has from SGLang.
#pragma once

#include "server/core/page.h"
#include "server/core/protocol.h"

extern const Protocol CRANE_GENERATE, CRANE_PROBE, CRANE_FLUSH;

PageWriter crane_page_stats, crane_page_model_info, crane_page_server_info, crane_page_abort;
