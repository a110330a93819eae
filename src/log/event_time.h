/*
 * event_time.h
 *	  Turning the values of a time column into timestamptz.
 */
#ifndef STREAMWIN_EVENT_TIME_H
#define STREAMWIN_EVENT_TIME_H

#include "catalog/stream.h"
#include "log/value.h"

typedef struct TimeReader
{
	Oid type;
	int64 unit; /* nanoseconds */
	pg_tz *zone;

	/* Local times in [from, to) are known to have this offset. */
	Timestamp from;
	Timestamp to;
	int64 offset;
} TimeReader;

extern void time_reader_init(TimeReader *reader, const Stream *stream);
extern bool time_read(TimeReader *reader, Datum value, TimestampTz *time);
extern Vector time_read_vector(TimeReader *reader, const Vector *column, int n,
							   MinMax *bounds);

#endif /* STREAMWIN_EVENT_TIME_H */
