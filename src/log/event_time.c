/*
 * event_time.c
 *	  Event times from timestamps, dates and numbers.
 *
 * Writers call this too, so nothing here raises an error for any value.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "log/event_time.h"

#define NSECS_PER_USEC 1000

void
time_reader_init(TimeReader *reader, const Stream *stream)
{
	memset(reader, 0, sizeof(TimeReader));
	reader->type = getBaseType(stream->time_column->type);
	reader->unit = stream->time_unit;
	reader->zone = stream->zone;
}

static bool
accept(int128 candidate, TimestampTz *time)
{
	*time = (TimestampTz) candidate;
	return IS_VALID_TIMESTAMP(candidate);
}

/* Resolves skipped and repeated local times as a cast to timestamptz does. */
static int64
zone_offset(pg_tz *zone, Timestamp local)
{
	struct pg_tm tm;
	fsec_t fsec;

	timestamp2tm(local, NULL, &tm, &fsec, NULL, NULL);
	return DetermineTimeZoneOffset(&tm, zone) * USECS_PER_SEC;
}

static bool
from_local(TimeReader *reader, int128 local, TimestampTz *time)
{
	if (!IS_VALID_TIMESTAMP(local))
		return false;

	if (local < reader->from || local >= reader->to)
	{
		Timestamp later =
			Min((Timestamp) local + USECS_PER_HOUR, END_TIMESTAMP - 1);
		Timestamp earlier =
			Max((Timestamp) local - USECS_PER_HOUR, MIN_TIMESTAMP);
		int64 offset = zone_offset(reader->zone, (Timestamp) local);

		reader->offset = offset;
		reader->from = zone_offset(reader->zone, earlier) == offset ?
						   earlier :
						   (Timestamp) local;
		reader->to = zone_offset(reader->zone, later) == offset ?
						 later :
						 (Timestamp) local;
	}
	return accept(local + reader->offset, time);
}

/* Nanoseconds round down, so that a row stays in its own microsecond. */
static bool
from_integer(const TimeReader *reader, int64 count, TimestampTz *time)
{
	if (reader->unit == 1)
		return accept(count / NSECS_PER_USEC - (count % NSECS_PER_USEC < 0) +
						  UNIX_EPOCH,
					  time);
	return accept((int128) count * (reader->unit / NSECS_PER_USEC) + UNIX_EPOCH,
				  time);
}

/* Floats round to nearest: 0.3 is stored as slightly less than that. */
static bool
from_float(const TimeReader *reader, double count, TimestampTz *time)
{
	double microseconds =
		rint(count * ((double) reader->unit / NSECS_PER_USEC));

	return FLOAT8_FITS_IN_INT64(microseconds) &&
		   accept((int128) (int64) microseconds + UNIX_EPOCH, time);
}

static bool
from_numeric(const TimeReader *reader, Datum count, TimestampTz *time)
{
	Datum scale = NumericGetDatum(int64_div_fast_to_numeric(reader->unit, 3));
	double estimate =
		DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, count));
	Datum floored;
	int128 microseconds;

	if (!(fabs(estimate * (double) reader->unit / NSECS_PER_USEC) < 9.2e18))
		return false;
	floored =
		DirectFunctionCall1(numeric_floor,
							DirectFunctionCall2(numeric_mul, count, scale));
	microseconds = DatumGetInt64(DirectFunctionCall1(numeric_int8, floored));
	return accept(microseconds + UNIX_EPOCH, time);
}

/* Returns false if the value is infinite or out of range. */
bool
time_read(TimeReader *reader, Datum value, TimestampTz *time)
{
	switch (reader->type)
	{
		case TIMESTAMPTZOID:
			return accept(DatumGetTimestampTz(value), time);
		case TIMESTAMPOID:
			return from_local(reader, DatumGetTimestamp(value), time);
		case DATEOID:
			return from_local(reader,
							  (int128) DatumGetDateADT(value) * USECS_PER_DAY,
							  time);
		case INT2OID:
			return from_integer(reader, DatumGetInt16(value), time);
		case INT4OID:
			return from_integer(reader, DatumGetInt32(value), time);
		case INT8OID:
			return from_integer(reader, DatumGetInt64(value), time);
		case FLOAT4OID:
			return from_float(reader, DatumGetFloat4(value), time);
		case FLOAT8OID:
			return from_float(reader, DatumGetFloat8(value), time);
		default:
			return from_numeric(reader, value, time);
	}
}

/* Rows without a usable time come out as NULL, and may widen *bounds. */
Vector
time_read_vector(TimeReader *reader, const Vector *column, int n, MinMax *bounds)
{
	Vector times;
	bool any_null = false;

	if (reader->type == TIMESTAMPTZOID)
	{
		*bounds = bounds_of((int64 *) column->values, n);
		if (IS_VALID_TIMESTAMP(bounds->least) &&
			IS_VALID_TIMESTAMP(bounds->greatest))
			return *column;
	}

	times.values = palloc0(n * sizeof(Datum));
	times.nulls = palloc(n);
	for (int i = 0; i < n; i++)
	{
		times.nulls[i] = vector_isnull(column, i) ||
						 !time_read(reader, column->values[i],
									(TimestampTz *) &times.values[i]);
		any_null |= times.nulls[i];
	}
	if (!any_null)
		times.nulls = NULL;
	*bounds = bounds_of((int64 *) times.values, n);
	return times;
}
