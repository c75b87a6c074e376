#pragma once

#include "base/pool.h"

// A pool of this many threads, which lives until the test program ends.
Pool *test_pool(int threads);
