/*
 * duration.c
 *	  Checking the intervals and time zones that definitions name.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/duration.h"
#include "compat/compat.h"

static void
refuse(const Interval *interval, const char *what, const char *detail,
	   const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid %s \"%s\"", what,
				   DatumGetCString(DirectFunctionCall1(interval_out,
													   PointerGetDatum(interval)))),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

/*
 * An interval's length in microseconds, a day being 24 hours.  If months is
 * given, a whole number of months is accepted too, and returned as such.
 */
int64
interval_length(const Interval *interval, const char *what, bool allow_zero,
				bool *months)
{
	int128 length = (int128) interval->day * USECS_PER_DAY + interval->time;
	int128 limit = (int128) MAX_DURATION_YEARS * 366 * USECS_PER_DAY;

	if (interval->month != 0 && !INTERVAL_NOT_FINITE(interval))
	{
		if (months == NULL)
			refuse(interval, what, "Months and years have no fixed length.",
				   "Give it in days or smaller units.");
		if (interval->day != 0 || interval->time != 0)
			refuse(interval, what, "It mixes months with days or time.",
				   "Use whole months, or days and smaller units.");
		length = interval->month;
		limit = (int128) MAX_DURATION_YEARS * MONTHS_PER_YEAR;
	}
	if (months != NULL)
		*months = interval->month != 0;

	if (length < 0 || (length == 0 && !allow_zero))
		refuse(interval, what,
			   allow_zero ? "It is negative." : "It is not greater than zero.",
			   "Use a positive interval, such as '5 seconds'.");
	if (length > limit)
		refuse(interval, what,
			   psprintf("It is longer than %d years.", MAX_DURATION_YEARS),
			   "Use a shorter interval.");
	return (int64) length;
}

/* A wait or a bound needs no calendar, so a month is 30 days, as in interval
 * comparisons. */
Duration
row_duration(const CatalogRow *row, const char *column, bool allow_zero)
{
	Interval interval;
	int64 days;

	if (row_isnull(row, column))
		return FOREVER;
	interval = *DatumGetIntervalP(row_datum(row, column));
	days = (int64) interval.month * DAYS_PER_MONTH + interval.day;
	interval =
		(Interval){.time = interval.time,
				   .day = (int32) Max(Min(days, PG_INT32_MAX), PG_INT32_MIN)};
	return interval_length(&interval, column, allow_zero, NULL);
}

pg_tz *
zone_by_name(const char *name)
{
	pg_tz *zone = pg_tzset(name);

	if (zone == NULL || !pg_tz_acceptable(zone))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("time zone \"%s\" not recognized", name),
			errdetail("It must be a value that the TimeZone setting accepts."),
			errhint("Use a name from pg_timezone_names, such as 'Europe/Paris'."));
	return zone;
}
