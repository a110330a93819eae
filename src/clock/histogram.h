/*
 * histogram.h
 *	  Counts of positive durations on a logarithmic scale.
 *
 * Each doubling of the duration is cut into 2^precision equal buckets, so a
 * bucket's values differ by less than one part in 2^precision.  Only buckets
 * that have a count are stored.  All zeros is an empty histogram.
 */
#ifndef STREAMWIN_HISTOGRAM_H
#define STREAMWIN_HISTOGRAM_H

#include "catalog/duration.h"
#include "state/arena.h"

typedef Bytes Histogram;

extern void histogram_add(Arena *arena, Histogram *histogram, int precision,
						  Duration value, int count);
extern void histogram_halve(Arena *arena, Histogram *histogram);
extern Duration histogram_bound(const Arena *arena, const Histogram *histogram,
								int precision, int64 allowed_above);

#endif /* STREAMWIN_HISTOGRAM_H */
