/* The stages of a diff that work on text. Those that work on line ids are in algorithms/lcs.h. */
#ifndef STELLA_STAGES_H
#define STELLA_STAGES_H

#include "runtime/job.h"

/* Whole lines of one input, split at `middle` so that two threads can each take a half. */
struct side {
    struct text text;
    size_t lines;
    size_t middle, lines_before_middle;
};

/* A byte range of the old input and the range of the new that replaces it. Either may be empty. */
struct change {
    uint32_t old_start, old_end, new_start, new_end;
    uint32_t old_line;       /* how many lines come before `old_start` */
    uint32_t removed, added; /* how many lines the two ranges hold */
};

/* An edit script. `changes` is filled only for a patch, as offsets into the two sides. */
struct script {
    size_t added, removed;
    struct change *changes;
    size_t count;
};

/* The common prefix and suffix of two texts. `suffix` is in bytes, and may start inside a line. */
struct ends {
    struct prefix prefix;
    size_t suffix;
    bool are_same_bytes;
};

/* lines.c */
struct prefix common_prefix(struct job *job, struct text a, struct text b);
size_t common_suffix(struct job *job, struct text a, struct text b);
struct ends trim_ends(struct job *job, struct text a, struct text b);
size_t count_lines(struct job *job, struct text text);
void count_sides(struct job *job, struct side *old, struct side *new);

/* Where the text is `lines` lines on from `at`, or else its end. */
size_t skip_lines(struct job *job, struct text text, size_t at, size_t lines);

/* algorithms/wu_onp.c. The first lines must differ. `delta` is how many more lines the new text
   has; a wrong guess only costs time. Returns false, with nothing allocated, if over budget. */
bool wu_diff(struct job *job, struct text old, struct text new, ptrdiff_t delta,
             struct script *script);

/* algorithms/intern.c */
struct script diff_interned(struct job *job, struct side old, struct side new);

/* patch.c. `add_change` takes changes in order, and ignores an empty one. */
void add_change(struct script *script, struct change change);
void compact_changes(struct job *job, struct script *script, struct text old, struct text new);
void emit_patch(struct job *job, struct text old, struct text new, const struct script *script);

/* diff.c */
void compare(struct job *job, struct text old, struct text new);

#endif
