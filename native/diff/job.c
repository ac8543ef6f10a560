#include "job.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

/* Quick enough for Ctrl-C to feel instant, and rare enough that waiting for the GIL is cheap. */
#define SECONDS_BETWEEN_CALLS 0.05

/* Anything shorter ends before a person wonders about it. */
#define SECONDS_BEFORE_PROGRESS 0.5

/* Some C libraries give a thread very little by default, and others reserve megabytes. */
#define THREAD_STACK_BYTES ((size_t)512 << 10)

/* The fastest pass over this much takes a few times as long as starting and joining a thread. */
#define THREADED_BYTES ((size_t)2 << 20)

struct job job_new(const struct diff_request *request, struct diff_result *result)
{
    *result = (struct diff_result){0};
    return (struct job){
        .request = request,
        .result = result,
        .kernels = request->kernels ? request->kernels : diff_kernels(0),
        .wants_patch = request->reserve != NULL,
        .done = -1,
    };
}

enum diff_status job_try(struct job *job, task work, void *argument)
{
    sigjmp_buf here, *outer = job->way_out;

    job->way_out = &here;
    job->status = DIFF_OK;
    if (sigsetjmp(here, 0) == 0) {
        work(job, argument);
    }
    job->way_out = outer;
    return job->status;
}

void job_fail(struct job *job, enum diff_status status)
{
    job->status = status;
    siglongjmp(*job->way_out, 1);
}

void *job_take(struct job *job, size_t count, size_t size)
{
    void *memory = count < SIZE_MAX / 2 / size ? arena_take(&job->arena, count * size) : NULL;

    if (!memory) {
        job_fail(job, DIFF_NO_MEMORY);
    }
    return memory;
}

void job_clear(struct job *job, void *memory, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += STRIDE_BYTES) {
        size_t piece = min_size(STRIDE_BYTES, bytes - at);

        memset((char *)memory + at, 0, piece);
        job_spend(job, piece / BYTES_PER_EFFORT);
    }
}

void *job_take_zeroed(struct job *job, size_t count, size_t size)
{
    void *memory = job_take(job, count, size);

    job_clear(job, memory, count * size);
    return memory;
}

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void job_ask_host(struct job *job)
{
    const struct diff_request *request = job->request;
    bool is_long = job->last_call - job->first_check >= SECONDS_BEFORE_PROGRESS;

    if (request->keep_going && !request->keep_going(request->context, is_long ? job->done : -1)) {
        job_fail(job, DIFF_STOPPED);
    }
}

void job_check(struct job *job)
{
    job->effort = 0;
    if (job->is_cancelled) {
        if (atomic_load(job->is_cancelled)) {
            job_fail(job, DIFF_STOPPED);
        }
        return;
    }
    double now = seconds_now();

    if (job->first_check == 0) {
        job->first_check = job->last_call = now;
    } else if (now - job->last_call >= SECONDS_BETWEEN_CALLS) {
        job->last_call = now;
        job_ask_host(job);
    }
}

bool job_is_large(const struct job *job, size_t bytes)
{
    return bytes >= THREADED_BYTES || job->request->search == SEARCH_BAND_THREADED;
}

struct helper {
    struct job job;
    task work;
    void *argument;
    atomic_bool is_cancelled;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t finished;
    bool is_finished;
};

static void *run_helper(void *argument)
{
    struct helper *helper = argument;

    job_try(&helper->job, helper->work, helper->argument);
    pthread_mutex_lock(&helper->lock);
    helper->is_finished = true;
    pthread_cond_signal(&helper->finished);
    pthread_mutex_unlock(&helper->lock);
    return NULL;
}

static bool start_helper(struct helper *helper)
{
    pthread_attr_t attributes;
    sigset_t blocked, before;

    if (pthread_attr_init(&attributes) != 0) {
        return false;
    }
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

    /* Signals belong to the host's threads, except the one that reading a mapped file can raise. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(&helper->thread, &attributes, run_helper, helper);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

static bool finishes_soon(struct helper *helper)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(SECONDS_BETWEEN_CALLS * 1e9);
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;

    pthread_mutex_lock(&helper->lock);
    if (!helper->is_finished) {
        pthread_cond_timedwait(&helper->finished, &helper->lock, &until);
    }
    bool is_finished = helper->is_finished;

    pthread_mutex_unlock(&helper->lock);
    return is_finished;
}

static void await_helper(struct job *job, void *helper)
{
    while (!finishes_soon(helper)) {
        job_check(job);
    }
}

void job_both(struct job *job, task work, void *first, void *second, bool in_parallel)
{
    if (in_parallel) {
        struct helper helper = {
            .job = *job,
            .work = work,
            .argument = second,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .finished = PTHREAD_COND_INITIALIZER,
        };

        helper.job.is_cancelled = &helper.is_cancelled;
        if (start_helper(&helper)) {
            if (job_try(job, work, first) == DIFF_OK) {
                job_try(job, await_helper, &helper);
            }
            atomic_store(&helper.is_cancelled, true);
            pthread_join(helper.thread, NULL);
            pthread_cond_destroy(&helper.finished);
            pthread_mutex_destroy(&helper.lock);
            if (job->status != DIFF_OK) {
                job_fail(job, job->status);
            }
            return;
        }
    }
    work(job, first);
    work(job, second);
}
