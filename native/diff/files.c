/* Get two files into memory: large regular ones by mapping, and anything else by reading. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mapping.h"
#include "stages.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* Below this size, a copy costs less than setting up a mapping and tearing it down. */
#define LEAST_MAPPED_BYTES ((size_t)512 << 10)

/* Unless the copy must first fault its memory in. Many a process compares files only once. */
#define LEAST_FIRST_MAPPED_BYTES ((size_t)32 << 10)

/* The first buffer for a file of unknown size: what a pipe holds. */
#define FIRST_READ_BYTES ((size_t)64 << 10)

/* A signal that came just before a read would not end its wait, so the host is asked first if a
   pipe stays silent this long. The read then waits by itself: macOS cannot poll a FIFO's end. */
#define PIPE_WAIT_MS 50

struct input {
    const char *path;
    int fd;
    struct stat status;
    struct text text;
    struct mapping *mapping;
    char *grown; /* from malloc, for a file that outgrew its first buffer */
};

struct inputs {
    struct input sides[2];
    size_t least_mapped;
};

/* After a failed system call: return if it is worth another try. */
static void excuse_or_fail(struct job *job)
{
    if (errno != EINTR) {
        job->result->os_error = errno;
        job_fail(job, DIFF_UNREADABLE);
    }
    job_ask_host(job);
}

static size_t read_some(struct job *job, const struct input *input, char *into, size_t room)
{
    struct pollfd waiting = {.fd = input->fd, .events = POLLIN};
    ssize_t size;

    if (!S_ISREG(input->status.st_mode) && poll(&waiting, 1, PIPE_WAIT_MS) <= 0) {
        job_ask_host(job);
    }
    while ((size = read(input->fd, into, min_size(room, STRIDE_BYTES))) < 0) {
        excuse_or_fail(job);
    }
    /* A pipe that trickles takes time out of all proportion to its bytes. */
    job_spend(job, S_ISREG(input->status.st_mode) ? (size_t)size : EFFORT_BETWEEN_CHECKS);
    return size;
}

static char *grow(struct job *job, struct input *input, char *buffer, size_t size, size_t capacity)
{
    char *grown = realloc(input->grown, capacity);

    if (!grown) {
        job_fail(job, DIFF_NO_MEMORY);
    }
    if (!input->grown) {
        memcpy(grown, buffer, size);
    }
    return input->grown = grown;
}

/* The size that was reported is only a hint: files in /proc say 0, and any file may change. */
static void read_whole(struct job *job, struct input *input, size_t hint, size_t limit)
{
    size_t capacity = hint ? hint + 1 : FIRST_READ_BYTES, size = 0, piece;
    char *buffer = job_take(job, capacity, 1);

    do {
        if (size == capacity) {
            capacity += min_size(capacity, limit + 1 - capacity);
            buffer = grow(job, input, buffer, size, capacity);
        }
        piece = read_some(job, input, buffer + size, capacity - size);
        size += piece;
        if (size > limit) {
            job_fail(job, DIFF_TOO_LARGE);
        }
    } while (piece > 0 && size != hint);
    input->text = (struct text){buffer, size};
}

static void load(struct job *job, struct input *input, size_t least_mapped)
{
    size_t limit = min_size(job->request->max_bytes, DIFF_MAX_BYTES);

    while ((input->fd = open(input->path, O_RDONLY | O_CLOEXEC | O_NOCTTY)) < 0) {
        excuse_or_fail(job);
    }
    while (fstat(input->fd, &input->status) != 0) {
        excuse_or_fail(job);
    }
    uint64_t size = S_ISREG(input->status.st_mode) ? input->status.st_size : 0;

    if (size > limit) {
        job_fail(job, DIFF_TOO_LARGE);
    }
    if (size >= least_mapped) {
        input->mapping = map_file(input->fd, size, &input->text);
    }
    if (!input->mapping) {
        read_whole(job, input, size, limit);
    }
}

/* A pipe gives its bytes only once, even if it is named twice. */
static bool is_same_stream(const struct input *loaded, const char *path)
{
    struct stat status;

    return !S_ISREG(loaded->status.st_mode) && stat(path, &status) == 0 &&
           status.st_dev == loaded->status.st_dev && status.st_ino == loaded->status.st_ino;
}

/* A stream is read only the first time round. */
static void load_and_compare(struct job *job, void *argument)
{
    struct inputs *inputs = argument;
    struct input *old = &inputs->sides[0], *new = &inputs->sides[1];

    if (!old->text.data) {
        job->result->culprit = 0;
        load(job, old, inputs->least_mapped);
    }
    if (!new->text.data && is_same_stream(old, new->path)) {
        new->text = old->text;
    }
    if (!new->text.data) {
        job->result->culprit = 1;
        load(job, new, inputs->least_mapped);
    }
    compare(job, old->text, new->text);
}

/* Let go of a mapped file, and tell whether it held still. A copy always does. */
static bool release_mapping(struct input *input)
{
    struct stat now, *before = &input->status;

    if (!input->mapping) {
        return true;
    }
    bool held_still = unmap_file(input->mapping) && fstat(input->fd, &now) == 0 &&
                      now.st_size == before->st_size &&
                      now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
                      now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;

    close(input->fd);
    *input = (struct input){.path = input->path, .fd = -1};
    return held_still;
}

enum diff_status diff_paths(const struct diff_request *request, const char *old, const char *new,
                            struct diff_result *result)
{
    static atomic_bool has_run;
    struct inputs inputs = {
        {{.path = old, .fd = -1}, {.path = new, .fd = -1}},
        atomic_exchange(&has_run, true) ? LEAST_MAPPED_BYTES : LEAST_FIRST_MAPPED_BYTES,
    };
    struct job job = job_new(request, result);
    enum diff_status status = job_try(&job, load_and_compare, &inputs);
    bool old_held_still = release_mapping(&inputs.sides[0]);
    bool new_held_still = release_mapping(&inputs.sides[1]);

    if ((status == DIFF_OK && !(old_held_still && new_held_still)) || status == DIFF_UNSTABLE) {
        *result = (struct diff_result){0};
        inputs.least_mapped = SIZE_MAX;
        status = job_try(&job, load_and_compare, &inputs);
    }
    for (struct input *input = inputs.sides; input < inputs.sides + 2; input++) {
        if (input->fd >= 0) {
            close(input->fd);
        }
        free(input->grown);
    }
    arena_rewind(&job.arena, (struct arena){0});
    return status;
}
