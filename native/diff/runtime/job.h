/* The state of one diff call: its arena, cancellation and second thread. Cancellation and errors
   longjmp out through `job_fail`. The arena owns all memory, so stages need no error paths. */
#ifndef STELLA_JOB_H
#define STELLA_JOB_H

#include <setjmp.h>
#include <stdatomic.h>

#include "arena.h"
#include "kernels/kernels.h"

/* A tick is very roughly a nanosecond of work. The clock is read once in this many. */
#define TICKS_PER_POLL ((size_t)1 << 20)
#define BYTES_PER_TICK 8

struct job {
    const struct diff_request *request;
    struct diff_result *result;
    const struct kernels *kernels;
    bool wants_patch; /* if so, lines are compared with their endings */

    /* Set if a patch may go out in pieces: whether the inputs are still as they were. */
    bool (*are_unchanged)(const void *inputs);
    const void *inputs;

    struct arena arena;
    sigjmp_buf *error_jmp;
    enum diff_status status;

    size_t ticks;
    double first_poll, last_report;
    double reported;
    double progress;           /* the finished fraction of a search, or negative */
    atomic_bool *is_cancelled; /* set only on the worker thread, which must not run callbacks */
};

typedef void (*task_fn)(struct job *job, void *argument);

struct job job_new(const struct diff_request *request, struct diff_result *result);

/* Run `task` and return DIFF_OK, or the status that it gave to `job_fail`. Frees nothing. */
enum diff_status job_try(struct job *job, task_fn task, void *argument);

_Noreturn void job_fail(struct job *job, enum diff_status status);

/* Run `task` on both arguments: on two threads if `in_parallel` and a thread can be started,
   otherwise in turn. `task` must not allocate. */
void job_fork_join(struct job *job, task_fn task, void *first, void *second, bool in_parallel);

/* Whether a pass over this many bytes is long enough to share with a second thread. */
bool job_wants_thread(const struct job *job, size_t bytes);

void *job_alloc(struct job *job, size_t count, size_t size);
void job_memzero(struct job *job, void *memory, size_t bytes);
void *job_calloc(struct job *job, size_t count, size_t size);

/* Run the progress callback, which may cancel the job. `job_poll` does so only if it is due. */
void job_report_progress(struct job *job);
void job_poll(struct job *job);

static inline void job_tick(struct job *job, size_t ticks)
{
    job->ticks += ticks;
    if (job->ticks >= TICKS_PER_POLL) {
        job_poll(job);
    }
}

/* For a loop over lines, in which each iteration may miss the cache. */
#define LINES_PER_POLL ((size_t)1 << 16)

static inline void job_tick_line(struct job *job, size_t line)
{
    if (line % LINES_PER_POLL == LINES_PER_POLL - 1) {
        job_poll(job);
    }
}

#endif
