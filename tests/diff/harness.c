/*
 * Runs the core against a plain oracle on generated texts, with no Python in the process, so that
 * sanitizers and emulators can watch it.
 *
 *     harness SECONDS [FIRST_SEED]
 *
 * Each seed makes one case, so a failure is repeated by `harness 0 SEED`.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "diff.h"

#define MAX_LINES 2500
#define MAX_LINE_BYTES 160

/* When forced, Wu's search has no budget, and would take most of the time on more edits. */
#define MAX_WU_EDITS 200

/* Random writes turn a text into tiny lines of few kinds, which is the quadratic case. */
#define MAX_MUTATED_BYTES 40000

/* A case that takes longer counts as a hang. */
#define MAX_CASE_SECONDS 50

/* This many cases are enough to sweep a run, and to narrow a band by seeds. */
#define CASES_TO_REACH_ALL 200

static unsigned long long seed;
static uint64_t random_state;

/* How many answers each search gave, to show that none goes untested. */
static unsigned long long answers[SEARCH_THREADED + 1], answers_with_runs, answers_with_seeds;

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *condition, int line)
{
    fprintf(stderr, "seed %llu: line %d: not true: %s\n", seed, line, condition);
    exit(1);
}

static void on_alarm(int number)
{
    REQUIRE(number != SIGALRM);
}

static size_t rand_below(size_t limit)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 32) * limit >> 32;
}

/* Each text is allocated at its exact size, so that reading past it is caught. */
static struct text copy_of(const char *bytes, size_t size)
{
    return (struct text){memcpy(malloc(size ? size : 1), bytes, size), size};
}

static struct text random_bytes(void)
{
    char bytes[200];
    size_t size = rand_below(rand_below(2) ? 12 : sizeof bytes);

    for (size_t at = 0; at < size; at++) {
        bytes[at] = "aa\0\xff\r\n\n"[rand_below(7)];
    }
    return copy_of(bytes, size);
}

/* Lines are unique, or come from a skewed pool that may drift along the text. */
struct style {
    size_t pool, drift_percent, unique_percent;
};

static uint32_t pick_line(struct style style, size_t at)
{
    if (rand_below(100) < style.unique_percent) {
        return rand_below(1 << 30);
    }
    return at * style.drift_percent / 100 + rand_below(1 + rand_below(1 + rand_below(style.pool)));
}

static struct text render(const uint32_t *lines, size_t count)
{
    static char bytes[2 * MAX_LINES * MAX_LINE_BYTES];
    size_t size = 0, crlf_percent = (size_t[]){0, 0, 0, 3, 100}[rand_below(5)];

    for (size_t at = 0; at < count; at++) {
        if (lines[at]) {
            size += sprintf(bytes + size, "%*u", (int)(lines[at] * 37 % 150), lines[at]);
        }
        size += sprintf(bytes + size, rand_below(100) < crlf_percent ? "\r\n" : "\n");
    }
    return copy_of(bytes, size - (size > 0 && rand_below(5) == 0));
}

/* Stretch some lines of a random part into runs. Most are short, and a few fill many words. */
static void add_runs(uint32_t *lines, size_t count)
{
    size_t longest = (size_t[]){8, 40, 900}[rand_below(3)], end = count - rand_below(count / 4 + 1);

    for (size_t at = rand_below(count / 4 + 1); at < end; at += rand_below(3)) {
        uint32_t line = lines[at];

        for (size_t left = 1 + rand_below(longest); left > 0 && at < end; left--) {
            lines[at++] = line;
        }
    }
}

static int compare_lines(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Perhaps sort most of the lines, put runs in them, or slide them as a window over a log. */
static void reshape(uint32_t *lines, size_t count, struct style style)
{
    size_t kind = rand_below(10), part = rand_below(2) ? rand_below(count / 3 + 1) : 0;

    if (kind == 0) {
        qsort(lines + rand_below(part + 1), count - part, sizeof *lines, compare_lines);
    } else if (kind == 1) {
        add_runs(lines, count);
    } else if (kind == 2) {
        for (size_t at = 0; at < count; at++) {
            lines[at] = at + part < count ? lines[at + part] : pick_line(style, at);
        }
    }
}

static void make_pair(struct text *old_text, struct text *new_text)
{
    static uint32_t old[MAX_LINES], new[2 * MAX_LINES];
    struct style style = {(size_t[]){4, 9, 80, 3000}[rand_below(4)],
                          (size_t[]){0, 0, 5, 50}[rand_below(4)],
                          (size_t[]){0, 0, 10, 35, 70, 99}[rand_below(6)]};
    size_t old_count = rand_below(rand_below(4) ? 200 : MAX_LINES), new_count = 0;
    size_t lines_per_edit = (size_t[]){1, 4, 30, 600}[rand_below(4)];

    for (size_t at = 0; at < old_count; at++) {
        old[at] = pick_line(style, at);
    }
    reshape(old, old_count, style);
    for (size_t at = 0; at < old_count && new_count < 2 * old_count;) {
        if (rand_below(lines_per_edit) > 0) {
            new[new_count++] = old[at++];
        } else if (rand_below(2)) {
            new[new_count++] = pick_line(style, at);
        } else {
            at = rand_below(4 * old_count / lines_per_edit + 4) ? at + 1 : rand_below(old_count);
        }
    }
    reshape(old, old_count, style);
    reshape(new, new_count, style);
    *old_text = render(old, old_count);
    *new_text = render(new, new_count);
}

/* Take the next line, with its ending, off the front. */
static struct text take_line(struct text *rest)
{
    const char *newline = memchr(rest->data, '\n', rest->size);
    struct text line = {rest->data, newline ? (size_t)(newline + 1 - rest->data) : rest->size};

    *rest = (struct text){rest->data + line.size, rest->size - line.size};
    return line;
}

static bool equal(struct text a, struct text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static size_t split(struct text text, bool with_endings, struct text *lines)
{
    size_t count = 0;

    while (text.size > 0) {
        struct text line = take_line(&text);

        if (!with_endings && line.data[line.size - 1] == '\n') {
            line.size -= line.size > 1 && line.data[line.size - 2] == '\r' ? 2 : 1;
        }
        lines[count++] = line;
    }
    return count;
}

static struct diff_result oracle(struct text old_text, struct text new_text, bool with_endings)
{
    static struct text old[MAX_LINES], new[2 * MAX_LINES];
    size_t old_count = split(old_text, with_endings, old);
    size_t new_count = split(new_text, with_endings, new);
    uint32_t row[2 * MAX_LINES + 1] = {0};

    for (size_t i = 0; i < old_count; i++) {
        for (uint32_t j = 0, diagonal = 0; j < new_count; j++) {
            uint32_t above = row[j + 1];

            row[j + 1] = equal(old[i], new[j]) ? diagonal + 1 : above > row[j] ? above : row[j];
            diagonal = above;
        }
    }
    return (struct diff_result){.added = new_count - row[new_count],
                                .removed = old_count - row[new_count]};
}

/* Walk both texts along the patch, which must account for every byte of each. */
static void check_patch(struct text patch, struct text old, struct text new,
                        struct diff_result expected)
{
    size_t old_line = 0, added = 0, removed = 0;

    while (patch.size > 0) {
        struct text line = take_line(&patch), body = {line.data + 1, line.size - 1};
        char marker = line.data[0], *after;

        if (marker == '@') {
            size_t start = strtoul(line.data + 4, &after, 10);

            for (start -= memcmp(after, ",0", 2) != 0; old_line < start; old_line++) {
                REQUIRE(equal(take_line(&old), take_line(&new)));
            }
            continue;
        }
        if (patch.size > 0 && patch.data[0] == '\\') {
            take_line(&patch);
            body.size--;
        }
        REQUIRE(marker == '+' || equal(body, take_line(&old)));
        REQUIRE(marker == '-' || equal(body, take_line(&new)));
        old_line += marker != '+';
        added += marker == '+';
        removed += marker == '-';
    }
    REQUIRE(equal(old, new));
    REQUIRE(added == expected.added && removed == expected.removed);
}

static char *alloc_patch(void *context, size_t size)
{
    struct text *patch = context;
    char *bytes = malloc(size);

    free((void *)patch->data);
    *patch = (struct text){bytes, size};
    return bytes;
}

static void check_every_search(struct text old, struct text new)
{
    struct diff_result counts = oracle(old, new, false), exact = oracle(old, new, true), result;
    bool colliding_hash = old.size < 5000 && rand_below(8) == 0;

    for (size_t rank = 0; diff_kernels(rank); rank++) {
        for (enum diff_search search = SEARCH_ANY; search <= SEARCH_THREADED; search++) {
            if (search == SEARCH_WU && counts.added + counts.removed > MAX_WU_EDITS) {
                continue;
            }
            struct text patch = {0};
            struct diff_request request = {.context_lines =
                                               rand_below(9) ? rand_below(5) : SIZE_MAX,
                                           .context = &patch,
                                           .max_bytes = DIFF_MAX_BYTES,
                                           .kernels = diff_kernels(rank),
                                           .search = search,
                                           .colliding_hash = colliding_hash};

            REQUIRE(diff_texts(&request, old, new, &result) == DIFF_OK);
            REQUIRE(result.added == counts.added && result.removed == counts.removed);
            REQUIRE(result.same_bytes == equal(old, new));
            answers[result.search]++;
            answers_with_runs += result.used_runs;
            answers_with_seeds += result.used_seeds;

            request.alloc_patch = alloc_patch;
            REQUIRE(diff_texts(&request, old, new, &result) == DIFF_OK);
            check_patch(patch, old, new, exact);
            free((void *)patch.data);
        }
    }
}

struct feed {
    struct text text;
    int fd;
};

static void *write_and_close(void *argument)
{
    struct feed *feed = argument;

    REQUIRE(write(feed->fd, feed->text.data, feed->text.size) == (ssize_t)feed->text.size);
    close(feed->fd);
    return NULL;
}

/* The old text goes through a file, and the new through a pipe. */
static void check_files(struct text old, struct text new)
{
    struct diff_request request = {.max_bytes = DIFF_MAX_BYTES};
    struct diff_result expected, result;
    char file[] = "/tmp/stella-harness-XXXXXX", stream[32];
    int ends[2];
    pthread_t writer;

    write_and_close(&(struct feed){old, mkstemp(file)});
    REQUIRE(pipe(ends) == 0);
    snprintf(stream, sizeof stream, "/dev/fd/%d", ends[0]);
    struct feed feed = {new, ends[1]};

    REQUIRE(pthread_create(&writer, NULL, write_and_close, &feed) == 0);
    REQUIRE(diff_paths(&request, file, stream, &result) == DIFF_OK);
    pthread_join(writer, NULL);
    close(ends[0]);
    unlink(file);
    REQUIRE(diff_texts(&request, old, new, &expected) == DIFF_OK);
    REQUIRE(result.added == expected.added && result.removed == expected.removed);
}

static atomic_bool is_mutating;

static void *mutate_texts(void *argument)
{
    const struct text *texts = argument;

    while (is_mutating) {
        struct text text = texts[rand_below(2)];

        ((volatile char *)text.data)[rand_below(text.size)] = "\n\n\rx"[rand_below(4)];
    }
    return NULL;
}

/* No answer is right for texts that change under the core, but it must stay in bounds and end. */
static void check_changing_texts(struct text old, struct text new)
{
    struct text texts[] = {old, new}, patch = {0};
    pthread_t mutator;

    is_mutating = true;
    REQUIRE(pthread_create(&mutator, NULL, mutate_texts, texts) == 0);
    for (int round = 0; round < 40; round++) {
        struct diff_request request = {.alloc_patch = round % 2 ? alloc_patch : NULL,
                                       .context_lines = DIFF_CONTEXT_LINES,
                                       .context = &patch,
                                       .max_bytes = DIFF_MAX_BYTES,
                                       .search = round % 4 < 2 ? SEARCH_ANY : SEARCH_BIT_PARALLEL};
        enum diff_status status = diff_texts(&request, old, new, &(struct diff_result){0});

        REQUIRE(status == DIFF_OK || status == DIFF_INPUT_CHANGED);
    }
    is_mutating = false;
    pthread_join(mutator, NULL);
    free((void *)patch.data);
}

static void run_case(void)
{
    char secret[DIFF_SEED_BYTES];
    struct text old, new;

    random_state = seed * 0x9E3779B97F4A7C15u;
    for (size_t at = 0; at < sizeof secret; at++) {
        secret[at] = (char)rand_below(256);
    }
    diff_init(secret);
    if (rand_below(2)) {
        old = random_bytes();
        new = random_bytes();
    } else {
        make_pair(&old, &new);
    }
    check_every_search(old, new);
    if (rand_below(8) == 0) {
        check_files(old, new);
    }
    if (rand_below(24) == 0 && old.size + new.size <= MAX_MUTATED_BYTES) {
        check_changing_texts(old, new);
    }
    free((void *)old.data);
    free((void *)new.data);
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fprintf(stderr, "usage: %s SECONDS [FIRST_SEED]\n", arguments[0]);
        return 2;
    }
    time_t end = time(NULL) + atol(arguments[1]);
    unsigned long long first = seed = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;

    signal(SIGALRM, on_alarm);
    do {
        alarm(MAX_CASE_SECONDS);
        run_case();
        seed++;
    } while (time(NULL) < end);

    printf("%llu cases agree with the oracle on:", seed - first);
    for (size_t rank = 0; diff_kernels(rank); rank++) {
        printf(" %s", diff_kernels_name(diff_kernels(rank)));
    }
    printf("\nanswers by trimming %llu, wu %llu, anchors %llu, hunt-szymanski %llu, "
           "bit-parallel %llu, threaded %llu\n",
           answers[SEARCH_ANY], answers[SEARCH_WU], answers[SEARCH_ANCHORS],
           answers[SEARCH_HUNT_SZYMANSKI], answers[SEARCH_BIT_PARALLEL], answers[SEARCH_THREADED]);
    printf("of which with runs %llu, with seeds %llu\n", answers_with_runs, answers_with_seeds);
    REQUIRE(seed - first < CASES_TO_REACH_ALL || (answers_with_runs && answers_with_seeds));
    return 0;
}
