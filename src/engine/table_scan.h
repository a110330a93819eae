/*
 * table_scan.h
 *	  Reading the rows that a stream's table holds, under the active snapshot.
 */
#ifndef STREAMWIN_TABLE_SCAN_H
#define STREAMWIN_TABLE_SCAN_H

#include "log/segment.h"
#include "window/extent.h"

/* Called after each segment has been appended to out. */
typedef void (*SegmentCallback)(BlobWriter *out, void *arg);

extern int64 stream_scan(const Stream *stream, const TimeRange *range,
						 BlobWriter *out, SegmentCallback callback, void *arg);
extern int64 stream_count(const Stream *stream, TimeRange range);
extern bool stream_has_time_index(const Stream *stream);
extern double stream_size_in_rows(const Stream *stream);

#endif /* STREAMWIN_TABLE_SCAN_H */
