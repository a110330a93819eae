/*
 * grid.c
 *	  Window bounds on the clock and the calendar.
 */
#include "postgres.h"

#include "utils/datetime.h"

#include "window/grid.h"

#define FIRST_MONDAY (UNIX_EPOCH + 4 * USECS_PER_DAY)
#define USECS_PER_WEEK (7 * USECS_PER_DAY)

/* A zone's next change of offset; offsets are east of UTC, in microseconds. */
typedef struct Transition
{
	Tick at; /* beyond all times if there is none */
	int64 before;
	int64 after;
} Transition;

/* The greatest point that is at most tick, and a whole step from origin. */
Tick
tick_floor(Tick tick, Tick origin, int64 step)
{
	int64 rest = (int64) ((tick - origin) % step);

	return tick - (rest < 0 ? rest + step : rest);
}

static Transition
next_transition(const pg_tz *zone, Tick time)
{
	pg_time_t seconds =
		(pg_time_t) (tick_floor(time - UNIX_EPOCH, 0, USECS_PER_SEC) /
					 USECS_PER_SEC);
	pg_time_t boundary;
	long before;
	long after;
	int isdst;
	int found = pg_next_dst_boundary(&seconds, &before, &isdst, &boundary,
									 &after, &isdst, zone);

	if (found < 0)
		elog(ERROR, "could not find the offset of time zone \"%s\"",
			 pg_get_timezone_name(unconstify(pg_tz *, zone)));
	if (found == 0)
		return (Transition){(Tick) PG_INT64_MAX * 2, before * USECS_PER_SEC, 0};
	return (Transition){(Tick) boundary * USECS_PER_SEC + UNIX_EPOCH,
						before * USECS_PER_SEC, after * USECS_PER_SEC};
}

/* The furthest that the wall clock has come by this time. */
static Tick
wall_clock(const pg_tz *zone, TimestampTz time)
{
	Tick furthest = PG_INT64_MIN;
	Transition next = next_transition(zone, (Tick) time - 2 * USECS_PER_DAY);

	for (; next.at <= time; next = next_transition(zone, next.at))
		furthest = Max(furthest, next.at - 1 + next.before);
	return Max(furthest, (Tick) time + next.before);
}

/* The first instant at which the wall clock shows this time or a later one. */
static Tick
first_instant(const pg_tz *zone, Tick local)
{
	Tick from = local - 2 * USECS_PER_DAY;
	Transition next = next_transition(zone, from);

	for (; local - next.before >= next.at; next = next_transition(zone, from))
		from = next.at;
	return Max(local - next.before, from);
}

static struct pg_tm
calendar_date(Tick local)
{
	Tick midnight = tick_floor(local, 0, USECS_PER_DAY);
	struct pg_tm date;

	j2date(Max((int) (midnight / USECS_PER_DAY) + POSTGRES_EPOCH_JDATE, 0),
		   &date.tm_year, &date.tm_mon, &date.tm_mday);
	return date;
}

/* An origin on the 31st falls on the last day of shorter months. */
static Tick
month_start(const Grid *grid, Tick months)
{
	struct pg_tm first = calendar_date(grid->first_month);
	Tick count =
		(Tick) first.tm_year * MONTHS_PER_YEAR + first.tm_mon - 1 + months;
	Tick january = tick_floor(count, 0, MONTHS_PER_YEAR);
	Tick year = january / MONTHS_PER_YEAR;
	int month = (int) (count - january) + 1;
	int day;

	if (!IS_VALID_JULIAN(year, month, 1))
		return year < 0 ? (Tick) PG_INT64_MIN : (Tick) PG_INT64_MAX;
	day = Min(first.tm_mday, day_tab[isleap(year)][month - 1]);
	return (Tick) (date2j((int) year, month, day) - POSTGRES_EPOCH_JDATE) *
			   USECS_PER_DAY +
		   (grid->first_month - tick_floor(grid->first_month, 0, USECS_PER_DAY));
}

static int64
months_until(const Grid *grid, Tick local)
{
	struct pg_tm first = calendar_date(grid->first_month);
	struct pg_tm date = calendar_date(local);
	int64 months = (int64) (date.tm_year - first.tm_year) * MONTHS_PER_YEAR +
				   date.tm_mon - first.tm_mon;

	return month_start(grid, months) <= local ? months : months - 1;
}

static Tick
calendar_tick(const Grid *grid, Tick local)
{
	int64 months = months_until(grid, local);
	Tick within = Min(local - month_start(grid, months), grid->month - 1);

	return grid->origin + (Tick) months * grid->month + within;
}

static Tick
calendar_time(const Grid *grid, Tick tick)
{
	Tick first = tick_floor(tick, grid->origin, grid->month);
	Tick months = (first - grid->origin) / grid->month;
	Tick start = month_start(grid, months);

	if (tick == first)
		return start;
	return Min(start + (tick - first), month_start(grid, months + 1));
}

/*
 * Counts from 1970-01-01 on the zone's clock, and weeks from a Monday.  Windows
 * that never realign use the offset that the zone has now.
 */
TimestampTz
grid_default_origin(const Window *window, pg_tz *zone)
{
	int64 period =
		window->kind == WINDOW_CUMULATE ? window->size : window->slide;
	bool weekly = window->month == 0 && period % USECS_PER_WEEK == 0;

	if (window->zone == NULL)
		return UNIX_EPOCH - next_transition(zone, GetCurrentTimestamp()).before;
	return (TimestampTz) first_instant(zone, weekly ? FIRST_MONDAY : UNIX_EPOCH);
}

void
grid_init(Grid *grid, const Window *window)
{
	long offset;

	*grid = (Grid){window->kind == WINDOW_CUMULATE,
				   window->month,
				   window->zone,
				   window->size,
				   window->slide,
				   window->origin};
	if (grid->zone == NULL)
		return;

	if (grid->month != 0 || !pg_get_timezone_offset(grid->zone, &offset))
		grid->origin += next_transition(grid->zone, grid->origin).before;
	else
		grid->zone = NULL; /* a zone without transitions needs no wall clock */
	if (grid->month != 0)
	{
		grid->first_month = (Timestamp) grid->origin;

		/* Divided months outrun time, so their ticks are centred to fit int64. */
		grid->origin = grid->month > 1 ? grid->origin - END_TIMESTAMP / 2 : 0;
	}
}

/* The greatest tick whose time is not after this one. */
int64
grid_tick(const Grid *grid, TimestampTz time)
{
	Tick local;

	if (grid->zone == NULL || TIMESTAMP_NOT_FINITE(time))
		return time;
	local = wall_clock(grid->zone, time);
	return (int64) (grid->month != 0 ? calendar_tick(grid, local) : local);
}

/* Infinite if it is out of range. */
TimestampTz
grid_time(const Grid *grid, Tick tick)
{
	Tick time = grid->month != 0 ? calendar_time(grid, tick) : tick;

	if (grid->zone != NULL && time > MIN_TIMESTAMP - USECS_PER_DAY &&
		time < END_TIMESTAMP + USECS_PER_DAY)
		time = first_instant(grid->zone, time);
	if (IS_VALID_TIMESTAMP(time))
		return (TimestampTz) time;
	return time < 0 ? DT_NOBEGIN : DT_NOEND;
}

/* The first window end after this tick.  An end identifies its window. */
Tick
grid_next_end(const Grid *grid, Tick tick)
{
	return tick_floor(tick, grid->origin + grid->size, grid->slide) +
		   grid->slide;
}

Tick
grid_window_start(const Grid *grid, Tick end)
{
	return grid->cumulative ? tick_floor(end - 1, grid->origin, grid->size) :
							  end - grid->size;
}

SliceBounds
grid_slice(const Grid *grid, Tick tick)
{
	Tick last_start = tick_floor(tick, grid->origin, grid->slide);
	SliceBounds slice;

	slice.first_end = grid_next_end(grid, tick);
	slice.last_end =
		grid->size + (grid->cumulative ?
						  tick_floor(tick, grid->origin, grid->size) :
						  last_start);
	slice.start = Max(last_start, slice.first_end - grid->slide);
	slice.end = Min(last_start + grid->slide, slice.first_end);
	return slice;
}
