/*
 * One call's memory, its clock and its way out. A stage that runs out of memory or is told to stop
 * leaves through `job_fail`. The arena owns all that it took, so stages have no error paths.
 */
#ifndef STELLA_JOB_H
#define STELLA_JOB_H

#include <setjmp.h>
#include <stdatomic.h>

#include "arena.h"
#include "kernels.h"

/* Effort is counted in steps of very roughly a nanosecond. The clock is read after this many. */
#define EFFORT_BETWEEN_CHECKS ((size_t)1 << 20)
#define BYTES_PER_EFFORT 8

struct job {
    const struct diff_request *request;
    struct diff_result *result;
    const struct kernels *kernels;
    bool wants_patch; /* then lines are equal only if their endings are */

    struct arena arena;
    sigjmp_buf *way_out;
    enum diff_status status;

    size_t effort;
    double first_check, last_call;
    double done;               /* the share of a search that is finished, or negative */
    atomic_bool *is_cancelled; /* set only on a second thread, which must not call the host */
};

typedef void (*task)(struct job *job, void *argument);

struct job job_new(const struct diff_request *request, struct diff_result *result);

/* Run `work`, and return how it ended. The arena is left as it is. */
enum diff_status job_try(struct job *job, task work, void *argument);

_Noreturn void job_fail(struct job *job, enum diff_status status);

/* Run `work` on both arguments, at once if `in_parallel` and a thread can be had. It must take no
   memory. */
void job_both(struct job *job, task work, void *first, void *second, bool in_parallel);

/* Whether a pass over this many bytes is long enough to share with a second thread. */
bool job_is_large(const struct job *job, size_t bytes);

void *job_take(struct job *job, size_t count, size_t size);
void job_clear(struct job *job, void *memory, size_t bytes);
void *job_take_zeroed(struct job *job, size_t count, size_t size);

/* Give the host a chance to stop the job: now, or if it has not had one for a while. */
void job_ask_host(struct job *job);
void job_check(struct job *job);

static inline void job_spend(struct job *job, size_t effort)
{
    job->effort += effort;
    if (job->effort >= EFFORT_BETWEEN_CHECKS) {
        job_check(job);
    }
}

/* For a loop over lines, each of which may have to wait for memory. */
#define LINES_BETWEEN_CHECKS ((size_t)1 << 16)

static inline void job_pace(struct job *job, size_t line)
{
    if (line % LINES_BETWEEN_CHECKS == LINES_BETWEEN_CHECKS - 1) {
        job_check(job);
    }
}

#endif
