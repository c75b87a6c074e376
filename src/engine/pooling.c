#include "engine/pooling.h"

#include <math.h>
#include <string.h>

static bool ends_prompt(const Job *job, const Span *span) {
    return span->first_position + span->row_count == job->prompt_length;
}

int pooling_rows(const Job *job, const Span *span) {
    return job->pooling == POOLING_MEAN ? span->row_count : job->pooling == POOLING_LAST && ends_prompt(job, span);
}

// A sum has the direction of the mean, so it is never divided by the count.
static bool normalise(float *vector, int dimensions, Error *err) {
    double squares = 0;
    for (int i = 0; i < dimensions; i++)
        squares += (double)vector[i] * vector[i];
    if (!isfinite(squares))
        return FAIL(err, ERROR_COMPUTE, "%s", NOT_FINITE_MESSAGE);
    const double scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (int i = 0; i < dimensions; i++)
        vector[i] = (float)(vector[i] * scale);
    return true;
}

bool pooling_take(const Job *job, const Span *span, Outputs *outputs, Error *err) {
    const int rows = pooling_rows(job, span);
    if (!rows)
        return true;
    const float *state = outputs->hidden(outputs, span->first_row + span->row_count - rows, rows, err);
    if (!state)
        return false;
    if (job->pooling == POOLING_LAST || span->first_position == 0)
        memset(job->embedding, 0, sizeof *job->embedding * job->dimensions);
    for (int row = 0; row < rows; row++, state += outputs->width)
        for (int i = 0; i < job->dimensions; i++)
            job->embedding[i] += state[i];
    return !ends_prompt(job, span) || normalise(job->embedding, job->dimensions, err);
}
