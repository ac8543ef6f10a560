#include "job.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

/* Often enough for Ctrl-C to feel instant, and seldom enough that waiting for the GIL is cheap. */
#define SECONDS_PER_REPORT 0.05

/* A shorter search ends before anyone would want a progress meter. */
#define SECONDS_BEFORE_PROGRESS 0.5

/* The default is very small in some C libraries, and megabytes in others. */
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
        .wants_patch = request->alloc_patch != NULL,
        .progress = -1,
    };
}

enum diff_status job_try(struct job *job, task_fn task, void *argument)
{
    sigjmp_buf target, *outer = job->error_jmp;

    job->error_jmp = &target;
    job->status = DIFF_OK;
    if (sigsetjmp(target, 0) == 0) {
        task(job, argument);
    }
    job->error_jmp = outer;
    return job->status;
}

void job_fail(struct job *job, enum diff_status status)
{
    job->status = status;
    siglongjmp(*job->error_jmp, 1);
}

void *job_alloc(struct job *job, size_t count, size_t size)
{
    void *memory = count < SIZE_MAX / 2 / size ? arena_alloc(&job->arena, count * size) : NULL;

    if (!memory) {
        job_fail(job, DIFF_NO_MEMORY);
    }
    return memory;
}

void job_memzero(struct job *job, void *memory, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
        size_t chunk = min_size(CHUNK_BYTES, bytes - at);

        memset((char *)memory + at, 0, chunk);
        job_tick(job, chunk / BYTES_PER_TICK);
    }
}

void *job_calloc(struct job *job, size_t count, size_t size)
{
    void *memory = job_alloc(job, count, size);

    job_memzero(job, memory, count * size);
    return memory;
}

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void job_report_progress(struct job *job)
{
    const struct diff_request *request = job->request;
    bool is_long =
        job->progress >= 0 && job->last_report - job->first_poll >= SECONDS_BEFORE_PROGRESS;

    /* A search restarts when it widens its band, but what is reported must not go back. */
    if (is_long && job->progress > job->reported) {
        job->reported = job->progress < 1 ? job->progress : 1;
    }
    if (request->on_progress &&
        !request->on_progress(request->context, is_long ? job->reported : -1)) {
        job_fail(job, DIFF_CANCELLED);
    }
}

void job_poll(struct job *job)
{
    job->ticks = 0;
    if (job->is_cancelled) {
        if (atomic_load(job->is_cancelled)) {
            job_fail(job, DIFF_CANCELLED);
        }
        return;
    }
    double now = seconds_now();

    if (job->first_poll == 0) {
        job->first_poll = job->last_report = now;
    } else if (now - job->last_report >= SECONDS_PER_REPORT) {
        job->last_report = now;
        job_report_progress(job);
    }
}

bool job_wants_thread(const struct job *job, size_t bytes)
{
    return bytes >= THREADED_BYTES || job->request->search == SEARCH_THREADED;
}

struct worker {
    struct job job;
    task_fn task;
    void *argument;
    atomic_bool is_cancelled;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t finished;
    bool is_finished;
};

static void *worker_main(void *argument)
{
    struct worker *worker = argument;

    job_try(&worker->job, worker->task, worker->argument);
    pthread_mutex_lock(&worker->lock);
    worker->is_finished = true;
    pthread_cond_signal(&worker->finished);
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static bool start_worker(struct worker *worker)
{
    pthread_attr_t attributes;
    sigset_t blocked, old_mask;

    if (pthread_attr_init(&attributes) != 0) {
        return false;
    }
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

    /* Leave signals to the caller's threads, except SIGBUS, which reading a mapping can raise. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &old_mask);
    int error = pthread_create(&worker->thread, &attributes, worker_main, worker);

    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

static bool timed_wait(struct worker *worker)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += (long)(SECONDS_PER_REPORT * 1e9);
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;

    pthread_mutex_lock(&worker->lock);
    if (!worker->is_finished) {
        pthread_cond_timedwait(&worker->finished, &worker->lock, &deadline);
    }
    bool is_finished = worker->is_finished;

    pthread_mutex_unlock(&worker->lock);
    return is_finished;
}

static void wait_for_worker(struct job *job, void *worker)
{
    while (!timed_wait(worker)) {
        job_poll(job);
    }
}

void job_fork_join(struct job *job, task_fn task, void *first, void *second, bool in_parallel)
{
    if (in_parallel) {
        struct worker worker = {
            .job = *job,
            .task = task,
            .argument = second,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .finished = PTHREAD_COND_INITIALIZER,
        };

        worker.job.is_cancelled = &worker.is_cancelled;
        if (start_worker(&worker)) {
            if (job_try(job, task, first) == DIFF_OK) {
                job_try(job, wait_for_worker, &worker);
            }
            atomic_store(&worker.is_cancelled, true);
            pthread_join(worker.thread, NULL);
            pthread_cond_destroy(&worker.finished);
            pthread_mutex_destroy(&worker.lock);
            if (job->status != DIFF_OK) {
                job_fail(job, job->status);
            }
            return;
        }
    }
    task(job, first);
    task(job, second);
}
