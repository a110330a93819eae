/*
 * duration.h
 *	  Lengths of time in microseconds, and arithmetic that cannot overflow.
 */
#ifndef STREAMWIN_DURATION_H
#define STREAMWIN_DURATION_H

#include "common/int.h"
#include "pgtime.h"
#include "utils/timestamp.h"

#include "catalog/tables.h"

typedef int64 Duration;

/* What a NULL option stands for: a wait or a bound that is never reached. */
#define FOREVER PG_INT64_MAX

#define MAX_DURATION_YEARS 10000

#define UNIX_EPOCH \
	((int64) (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)

extern Duration row_duration(const CatalogRow *row, const char *column,
							 bool allow_zero);
extern int64 interval_length(const Interval *interval, const char *what,
							 bool allow_zero, bool *months);
extern pg_tz *zone_by_name(const char *name);

/* Infinite times stay as they are; results out of range become infinite. */
static inline TimestampTz
time_plus(TimestampTz time, Duration duration)
{
	TimestampTz result;

	if (TIMESTAMP_NOT_FINITE(time))
		return time;
	if (duration == FOREVER || pg_add_s64_overflow(time, duration, &result) ||
		result >= END_TIMESTAMP)
		return DT_NOEND;
	return result;
}

static inline TimestampTz
time_minus(TimestampTz time, Duration duration)
{
	TimestampTz result;

	if (TIMESTAMP_NOT_FINITE(time))
		return time;
	if (duration == FOREVER || pg_sub_s64_overflow(time, duration, &result) ||
		result < MIN_TIMESTAMP)
		return DT_NOBEGIN;
	return result;
}

#endif /* STREAMWIN_DURATION_H */
