/*
 * extent.c
 *	  Buckets of event time, and the reach of the windows over them.
 */
#include "postgres.h"

#include "window/extent.h"

void
extent_init(Extent *extent, const Window *window)
{
	Duration bucket = Max(window->size, USECS_PER_SEC);

	extent->gap = window->kind == WINDOW_SESSION ? window->size : 0;
	if (extent->gap > 0)
		extent->grid = (Grid){.size = bucket, .slide = bucket};
	else
		grid_init(&extent->grid, window);
}

/* Rows are counted and repaired by bucket: a slice, or about a session gap. */
TimeRange
extent_bucket(const Extent *extent, TimestampTz time)
{
	const Grid *grid = &extent->grid;
	SliceBounds slice = grid_slice(grid, grid_tick(grid, time));

	return (TimeRange){grid_time(grid, slice.start), grid_time(grid, slice.end)};
}

TimeRange
extent_whole_buckets(const Extent *extent, TimeRange range)
{
	if (!TIMESTAMP_NOT_FINITE(range.from))
		range.from = extent_bucket(extent, range.from).from;
	if (!TIMESTAMP_NOT_FINITE(range.to))
		range.to = extent_bucket(extent, range.to - 1).to;
	return range;
}

/*
 * The times of the rows in the windows that overlap a range.  Sessions can
 * reach further, by an amount that only their rows can tell.
 */
TimeRange
extent_of_windows(const Extent *extent, TimeRange range)
{
	const Grid *grid = &extent->grid;

	if (extent->gap > 0)
		return (TimeRange){time_minus(range.from, extent->gap), range.to};

	if (!TIMESTAMP_NOT_FINITE(range.from))
	{
		Tick first_end = grid_next_end(grid, grid_tick(grid, range.from));
		Tick start = grid_window_start(grid, first_end);

		range.from = Min(range.from, grid_time(grid, start));
	}
	if (!TIMESTAMP_NOT_FINITE(range.to))
	{
		SliceBounds last = grid_slice(grid, grid_tick(grid, range.to - 1));

		range.to = Max(range.to, grid_time(grid, last.last_end));
	}
	return range;
}
