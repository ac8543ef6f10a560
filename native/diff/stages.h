/* The stages that work on text, in the order that diff.c calls them. */
#ifndef STELLA_STAGES_H
#define STELLA_STAGES_H

#include "job.h"

/* Whole lines of one input. Two threads can each take a half. */
struct side {
    struct text text;
    size_t lines;
    size_t middle, lines_before_middle;
};

/* Bytes of the old input that give way to bytes of the new. Either range may be empty. */
struct change {
    uint32_t old_start, old_end, new_start, new_end;
};

/* What a search found. `changes` is filled only for a patch, as offsets into the two sides. */
struct script {
    size_t added, removed;
    struct change *changes;
    size_t count;
};

/* What two texts share at their ends. `tail` is in bytes, and may begin in the middle of a line. */
struct ends {
    struct run head;
    size_t tail;
    bool are_same_bytes;
};

/* scan.c */
struct run common_prefix(struct job *job, struct text a, struct text b);
size_t common_tail(struct job *job, struct text a, struct text b);
struct ends common_ends(struct job *job, struct text a, struct text b);
size_t count_lines(struct job *job, struct text text);
void measure_sides(struct job *job, struct side *old, struct side *new);

/* Fill in where each line ends, given where the first starts, as `line_at` takes them. */
void find_bounds(struct job *job, struct text text, uint32_t *bounds, size_t lines);

/* wu.c. The first lines must differ. `lead` is how many more lines the new text has: a wrong guess
   only costs time. Returns false, having taken no memory, if interning would be cheaper. */
bool search_bytes(struct job *job, struct text old, struct text new, ptrdiff_t lead,
                  struct script *script);

/* intern.c. Numbers the distinct old lines from 0 and returns how many there are. A new line that
   is none of them gets that count as its id. */
size_t intern(struct job *job, struct side old, struct side new, uint32_t *old_ids,
              uint32_t *new_ids);

/* ids.c */
struct script search_ids(struct job *job, struct side old, struct side new);

/* script.c. Changes come in order, and an empty one is ignored. */
void add_change(struct script *script, struct change change);
void join_changes(struct job *job, struct script *script, struct text old, struct text new);

/* hunks.c */
void write_patch(struct job *job, struct text old, struct text new, const struct script *script);

/* diff.c */
void compare(struct job *job, struct text old, struct text new);

#endif
