/*
 * grid.h
 *	  Where tumble, hop and cumulate windows start and end.
 *
 * All the arithmetic is done in ticks, on which windows are evenly spaced.  A
 * tick is a microsecond, a microsecond on a zone's wall clock, or a month.
 * Where months are divided into steps, each has 31 days of wall-clock ticks,
 * and those that it lacks are skipped like an hour in spring.
 *
 * grid_time() maps ticks to instants and never goes back, and grid_tick() is
 * its inverse, so whatever a zone does, windows have no gaps or overlaps that
 * they would not have in UTC.
 */
#ifndef STREAMWIN_GRID_H
#define STREAMWIN_GRID_H

#include "catalog/window.h"

/* Wide enough for any sum of times and sizes; ticks of real times fit int64. */
typedef int128 Tick;

typedef struct Grid
{
	bool cumulative;
	int64 month; /* ticks in a month, or 0 without a calendar */
	pg_tz *zone; /* NULL if ticks are instants */
	int64 size;
	int64 slide;
	Tick origin;
	Timestamp first_month; /* the local time of the origin, with months */
} Grid;

/* A stretch in which no window starts or ends. */
typedef struct SliceBounds
{
	Tick start;
	Tick end;
	Tick first_end; /* of the windows that cover it */
	Tick last_end;	/* less than first_end if there are none */
} SliceBounds;

extern void grid_init(Grid *grid, const Window *window);
extern TimestampTz grid_default_origin(const Window *window, pg_tz *zone);

extern int64 grid_tick(const Grid *grid, TimestampTz time);
extern TimestampTz grid_time(const Grid *grid, Tick tick);

extern Tick tick_floor(Tick tick, Tick origin, int64 step);
extern Tick grid_next_end(const Grid *grid, Tick tick);
extern Tick grid_window_start(const Grid *grid, Tick end);
extern SliceBounds grid_slice(const Grid *grid, Tick tick);

#endif /* STREAMWIN_GRID_H */
