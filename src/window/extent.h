/*
 * extent.h
 *	  Which stretch of event time belongs with a row, going by the window's
 *	  definition alone.  Not for count and global windows, which have none.
 */
#ifndef STREAMWIN_EXTENT_H
#define STREAMWIN_EXTENT_H

#include "window/grid.h"

/* Includes from, but not to. */
typedef struct TimeRange
{
	TimestampTz from;
	TimestampTz to;
} TimeRange;

#define EMPTY_RANGE ((TimeRange){DT_NOEND, DT_NOBEGIN})

typedef struct Extent
{
	Duration gap; /* of a session; otherwise 0 */
	Grid grid;
} Extent;

static inline bool
range_covers(TimeRange outer, TimeRange inner)
{
	return outer.from <= inner.from && inner.to <= outer.to;
}

static inline bool
range_meets(TimeRange a, TimeRange b)
{
	return a.from < b.to && b.from < a.to;
}

static inline TimeRange
range_hull(TimeRange a, TimeRange b)
{
	return (TimeRange){Min(a.from, b.from), Max(a.to, b.to)};
}

static inline TimeRange
range_widen(TimeRange range, Duration margin)
{
	return (TimeRange){time_minus(range.from, margin),
					   time_plus(range.to, margin)};
}

/* One comparison, for loops over a batch. */
static inline bool
range_has(TimeRange range, Datum time)
{
	return time - (uint64) range.from < (uint64) range.to - (uint64) range.from;
}

extern void extent_init(Extent *extent, const Window *window);
extern TimeRange extent_bucket(const Extent *extent, TimestampTz time);
extern TimeRange extent_whole_buckets(const Extent *extent, TimeRange range);
extern TimeRange extent_of_windows(const Extent *extent, TimeRange range);

#endif /* STREAMWIN_EXTENT_H */
