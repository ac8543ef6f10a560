/* The diff of two paths. Large regular files are mapped, and anything else is read. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/mapping.h"
#include "stages.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* Below this size, a copy costs less than setting up a mapping, faulting it in and removing it. */
#define MIN_MAPPED_BYTES ((size_t)2 << 20)

/* In a process's first call, often its only one, a copy must also fault its buffer in. */
#define FIRST_CALL_MIN_MAPPED_BYTES ((size_t)32 << 10)

/* The first buffer for a file of unknown size: the capacity of a pipe. */
#define FIRST_READ_BYTES ((size_t)64 << 10)

/* A signal that arrives just before read() does not interrupt it, so check for cancellation if a
   pipe is silent this long. Then block in read(), as poll() on macOS misses a FIFO's EOF. */
#define PIPE_WAIT_MS 50

/* Once a piece of a patch is out, a change to a mapped file is an error. So that a log which is in
   use causes none, a patch is held whole if such a file changed in this many seconds. */
#define RECENT_SECONDS 10

struct input {
    const char *path; /* NULL for stdin */
    int fd;
    struct stat st;
    struct text text;
    struct mapping *mapping;
    char *heap; /* from malloc, for a file that outgrew its first buffer */
};

struct inputs {
    struct input sides[2];
    size_t min_mapped;
};

/* After a failed system call. Returns only if the call should be retried. */
static void fail_unless_eintr(struct job *job)
{
    if (errno != EINTR) {
        job->result->os_error = errno;
        job_fail(job, DIFF_IO_ERROR);
    }
    job_report_progress(job);
}

static size_t read_some(struct job *job, const struct input *input, char *buffer, size_t capacity)
{
    struct pollfd readable = {.fd = input->fd, .events = POLLIN};
    ssize_t size;

    do {
        if (!S_ISREG(input->st.st_mode) && poll(&readable, 1, PIPE_WAIT_MS) <= 0) {
            job_report_progress(job);
        }
        size = read(input->fd, buffer, min_size(capacity, CHUNK_BYTES));

        /* Node and some CI runners hand down a stdin that does not block. */
        if (size < 0 && errno != EAGAIN) {
            fail_unless_eintr(job);
        }
    } while (size < 0);
    /* A read from a pipe can take any time, however few its bytes, so poll after each. */
    job_tick(job, S_ISREG(input->st.st_mode) ? (size_t)size : TICKS_PER_POLL);
    return size;
}

static char *grow(struct job *job, struct input *input, char *buffer, size_t size, size_t capacity)
{
    char *heap = realloc(input->heap, capacity);

    if (!heap) {
        job_fail(job, DIFF_NO_MEMORY);
    }
    if (!input->heap) {
        memcpy(heap, buffer, size);
    }
    return input->heap = heap;
}

/* The size from fstat() is only a hint: files in /proc report 0, and any file may change. */
static void read_whole(struct job *job, struct input *input, size_t hint, size_t limit)
{
    size_t capacity = hint ? hint + 1 : FIRST_READ_BYTES, size = 0, chunk;
    char *buffer = job_alloc(job, capacity, 1);

    do {
        if (size == capacity) {
            capacity += min_size(capacity, limit + 1 - capacity);
            buffer = grow(job, input, buffer, size, capacity);
        }
        chunk = read_some(job, input, buffer + size, capacity - size);
        size += chunk;
        if (size > limit) {
            job_fail(job, DIFF_TOO_LARGE);
        }
    } while (chunk > 0 && size != hint);
    input->text = (struct text){buffer, size};
}

/* On Linux, /dev/stdin would lose a file's offset, and fail for a socket or another user's pipe. */
static int open_input(const char *path)
{
    return path ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)
                : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
}

static void load(struct job *job, struct input *input, size_t min_mapped)
{
    size_t limit = min_size(job->request->max_bytes, DIFF_MAX_BYTES);

    while ((input->fd = open_input(input->path)) < 0) {
        fail_unless_eintr(job);
    }
    while (fstat(input->fd, &input->st) != 0) {
        fail_unless_eintr(job);
    }
    uint64_t size = S_ISREG(input->st.st_mode) ? input->st.st_size : 0;

    if (size > limit) {
        job_fail(job, DIFF_TOO_LARGE);
    }
    if (size >= min_mapped && input->path) {
        input->mapping = map_file(input->fd, size, &input->text);
    }
    if (!input->mapping) {
        read_whole(job, input, size, limit);
    }
}

/* A pipe or stdin can be read only once, even if both paths name it. */
static bool is_same_stream(const struct input *loaded, const char *path)
{
    struct stat st;

    if (S_ISREG(loaded->st.st_mode)) {
        return !loaded->path && !path;
    }
    return (path ? stat(path, &st) : fstat(STDIN_FILENO, &st)) == 0 &&
           st.st_dev == loaded->st.st_dev && st.st_ino == loaded->st.st_ino;
}

/* A copy counts as unchanged. */
static bool is_unchanged(const struct input *input)
{
    const struct stat *before = &input->st;
    struct stat now;

    return !input->mapping ||
           (mapping_is_intact(input->mapping) && fstat(input->fd, &now) == 0 &&
            now.st_size == before->st_size && now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
            now.st_mtim.tv_nsec == before->st_mtim.tv_nsec);
}

static bool are_unchanged(const void *argument)
{
    const struct inputs *inputs = argument;

    return is_unchanged(&inputs->sides[0]) && is_unchanged(&inputs->sides[1]);
}

static bool may_be_in_use(const struct input *input)
{
    return input->mapping && input->st.st_mtime > time(NULL) - RECENT_SECONDS;
}

/* On a retry, only the inputs that were mapped are loaded again. */
static void load_and_compare(struct job *job, void *argument)
{
    struct inputs *inputs = argument;
    struct input *old = &inputs->sides[0], *new = &inputs->sides[1];

    if (!old->text.data) {
        job->result->failed_side = 0;
        load(job, old, inputs->min_mapped);
    }
    if (!new->text.data && is_same_stream(old, new->path)) {
        new->text = old->text;
    }
    if (!new->text.data) {
        job->result->failed_side = 1;
        load(job, new, inputs->min_mapped);
    }
    if (job->request->take_piece && !may_be_in_use(old) && !may_be_in_use(new)) {
        job->are_unchanged = are_unchanged;
        job->inputs = inputs;
    }
    compare(job, old->text, new->text);
}

static void release_mapping(struct input *input)
{
    if (input->mapping) {
        unmap_file(input->mapping);
        close(input->fd);
        *input = (struct input){.path = input->path, .fd = -1};
    }
}

enum diff_status diff_paths(const struct diff_request *request, const char *old, const char *new,
                            struct diff_result *result)
{
    static atomic_bool has_run;
    struct inputs inputs = {
        {{.path = old, .fd = -1}, {.path = new, .fd = -1}},
        atomic_exchange(&has_run, true) ? MIN_MAPPED_BYTES : FIRST_CALL_MIN_MAPPED_BYTES,
    };
    struct job job = job_new(request, result);
    enum diff_status status = job_try(&job, load_and_compare, &inputs);
    bool has_changed =
        status == DIFF_INPUT_CHANGED || (status == DIFF_OK && !are_unchanged(&inputs));

    release_mapping(&inputs.sides[0]);
    release_mapping(&inputs.sides[1]);
    if (has_changed && !result->is_in_pieces) {
        *result = (struct diff_result){0};
        inputs.min_mapped = SIZE_MAX;
        status = job_try(&job, load_and_compare, &inputs);
    }
    for (struct input *input = inputs.sides; input < inputs.sides + 2; input++) {
        if (input->fd >= 0) {
            close(input->fd);
        }
        free(input->heap);
    }
    arena_rewind(&job.arena, (struct arena){0});
    return status;
}
