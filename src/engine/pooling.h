// Makes a job's embedding from the hidden states of its prompt, as steps give them.
#pragma once

#include "device/step.h"
#include "engine/job.h"
#include "engine/outputs.h"

// How many of the rows of a job's span its embedding needs. They are the span's last.
int pooling_rows(const Job *job, const Span *span);

// Takes those rows, and with the prompt's last brings the embedding to length 1. Rows are added one by one, in order,
// so where the prompt was cut into spans changes no bit.
bool pooling_take(const Job *job, const Span *span, Outputs *outputs, Error *err);
