/*
 * stream.h
 *	  Stream definitions.
 *
 * The log names a column by its id: its place in the stream's column list,
 * which only ever grows.  Ids survive renames and a dump, unlike names and
 * attribute numbers.
 *
 * Options are versioned, and log segments name the version that they were
 * written under, so that a change takes effect at the same point for every
 * window, however far behind it is.
 */
#ifndef STREAMWIN_STREAM_H
#define STREAMWIN_STREAM_H

#include "catalog/duration.h"

#define CURRENT_VERSION 0

typedef enum OnUpdate
{
	ON_UPDATE_REPAIR,
	ON_UPDATE_ERROR,
	ON_UPDATE_IGNORE
} OnUpdate;

typedef struct StreamColumn
{
	int id;
	char *name;
	AttrNumber attnum;
	Oid type;
	int32 typmod;
	Oid collation;
} StreamColumn;

typedef struct Stream
{
	int32 id;
	int32 version;
	Oid relid;
	char *name;
	int32 upstream; /* the window whose result table this is, or 0 */
	List *columns;	/* the StreamColumns that are captured */

	StreamColumn *time_column; /* NULL for processing time */
	int64 time_unit;		   /* in nanoseconds, for a numeric column */
	pg_tz *zone;
	Duration out_of_orderness;
	char *watermark;
	double completeness; /* 0 if the bound is fixed */
	StreamColumn *source_column;
	List *sources; /* of C strings or NULL */
	Duration idle_timeout;
	bool idle_advance;
	Duration max_drift;
	Duration max_lag;
	Duration max_future;
	Duration wait_for_writers;
	OnUpdate on_update;
	Duration keep_rows;
} Stream;

extern CatalogRow *stream_row(Oid relid);
extern CatalogRow *stream_options_row(const CatalogRow *stream);
extern Stream *stream_load(int32 id, int32 version);
extern Stream *stream_find(Oid relid);
extern bool stream_is_attached(int32 id);
extern void stream_set_attached(const CatalogRow *stream, bool attached);
extern bool session_loads_dump(void);
extern StreamColumn *stream_column(const Stream *stream, AttrNumber attnum);
extern StreamColumn *stream_column_named(const Stream *stream, const char *name);
extern CatalogRow *stream_register(Oid relid, int32 upstream);
extern bool stream_reconcile_columns(CatalogRow *stream);
extern void stream_unregister(CatalogRow *stream);

#endif /* STREAMWIN_STREAM_H */
