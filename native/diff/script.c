/* The list of changes, and a tidying pass that keeps it minimal but makes it easier to read. */
#include "stages.h"

/* Changes further apart than this are not worth joining, and the bound keeps the pass linear. */
#define FURTHEST_JOIN_BYTES 4096

void add_change(struct script *script, struct change change)
{
    if (change.old_start < change.old_end || change.new_start < change.new_end) {
        script->changes[script->count++] = change;
    }
}

/* Whether the `size` bytes at `at` are whole lines, and the same as those at `copy`. */
static bool repeats(struct text text, size_t at, size_t copy, size_t size)
{
    return starts_line(text, at) && memcmp(text.data + at, text.data + copy, size) == 0;
}

/* If the kept lines between two changes could as well be matched just before the first or just
   after the second, the two are one change. */
static bool join(struct change *first, struct change second, struct text old, struct text new)
{
    size_t kept = second.old_start - first->old_end;

    if (kept > FURTHEST_JOIN_BYTES || kept != second.new_start - first->new_end) {
        return false;
    }
    if (repeats(old, second.old_end - kept, first->old_end, kept) &&
        repeats(new, second.new_end - kept, first->new_end, kept)) {
        first->old_end = second.old_end - kept;
        first->new_end = second.new_end - kept;
        return true;
    }
    if (repeats(old, first->old_start, first->old_end, kept) &&
        repeats(new, first->new_start, first->new_end, kept)) {
        *first = (struct change){first->old_start + kept, second.old_end, first->new_start + kept,
                                 second.new_end};
        return true;
    }
    return false;
}

/* A search is as happy to match a brace in the middle of an added function as the one after it. */
void join_changes(struct job *job, struct script *script, struct text old, struct text new)
{
    struct change *changes = script->changes;
    size_t count = 0;

    for (size_t at = 0; at < script->count; at++) {
        changes[count++] = changes[at];
        while (count > 1 && join(&changes[count - 2], changes[count - 1], old, new)) {
            count--;
        }
        job_spend(job, FURTHEST_JOIN_BYTES / BYTES_PER_EFFORT);
    }
    script->count = count;
}
