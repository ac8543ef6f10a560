/* Read-only file mappings that survive truncation of the file. */
#ifndef STELLA_MAPPING_H
#define STELLA_MAPPING_H

#include "diff.h"

struct mapping;

/* NULL if the file cannot be mapped safely. It can still be read. */
struct mapping *map_file(int fd, size_t size, struct text *text);

/* False once the file is truncated under the mapping, so that the text reads as zeros. */
bool mapping_is_intact(const struct mapping *mapping);

void unmap_file(struct mapping *mapping);

#endif
