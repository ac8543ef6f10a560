/* The stages that work on text, in the order that diff.c calls them. */
#ifndef STELLA_STAGES_H
#define STELLA_STAGES_H

#include "job.h"

/* Whole lines of one input. */
struct side {
    struct text text;
    size_t lines;
};

/* Bytes of the old input that give way to bytes of the new. Either range may be empty. */
struct change {
    uint32_t old_start, old_end, new_start, new_end;
};

/* What a search found. `changes` is filled only for a patch, as offsets into the two sides. */
struct script {
    size_t common_lines;
    struct change *changes;
    size_t count;
};

/* scan.c */
struct run common_prefix(struct job *job, struct text a, struct text b);
size_t common_suffix(struct job *job, struct text a, struct text b);
size_t count_lines(struct job *job, struct text text);

/* Line n lies between entries n and n + 1. */
uint32_t *line_bounds(struct job *job, struct side side);

/* wu.c. Returns false, having taken no memory, if the search would cost more than interning. */
bool search_bytes(struct job *job, struct side old, struct side new, struct script *script);

/* intern.c. Numbers the distinct old lines from 0 and returns how many there are. A new line that
   is none of them gets that count as its id. */
size_t intern(struct job *job, struct side old, struct side new, uint32_t *old_ids,
              uint32_t *new_ids);
void seed_hash(const char *seed);

/* reduce.c */
struct script search_ids(struct job *job, struct side old, struct side new);

/* script.c. Changes come in order, and an empty one is ignored. */
void add_change(struct script *script, struct change change);
void join_changes(struct job *job, struct script *script, struct text old, struct text new);

/* hunks.c */
void write_patch(struct job *job, struct text old, struct text new, const struct script *script);

/* diff.c */
void compare(struct job *job, struct text old, struct text new);

#endif
