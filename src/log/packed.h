/*
 * packed.h
 *	  Arrays of integers, in as few bits as their range needs.
 */
#ifndef STREAMWIN_PACKED_H
#define STREAMWIN_PACKED_H

#include "lib/stringinfo.h"

/* Each value is base + unit * code, and the codes follow. */
typedef struct Packed
{
	int64 base;
	uint64 unit : 57;
	uint64 width : 7; /* bits per code */
	uint64 words[FLEXIBLE_ARRAY_MEMBER];
} Packed;

extern void packed_write(StringInfo out, int64 *values, int n);
extern Size packed_size(const Packed *packed, int n);
extern Datum *packed_read(const Packed *packed, int n, int room);

#endif /* STREAMWIN_PACKED_H */
