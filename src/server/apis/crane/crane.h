// crane-serve's own routes, most of which it has from SGLang.
#pragma once

#include "server/core/api_route.h"

extern const Dialect CRANE_DIALECT;
extern const ApiRoute CRANE_ROUTES[];

PageWriter crane_page_stats, crane_page_model_info, crane_page_server_info, crane_page_abort;
