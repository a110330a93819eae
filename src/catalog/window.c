/*
 * window.c
 *	  Loading and checking window definitions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "catalog/stream.h"
#include "catalog/window.h"
#include "compat/compat.h"
#include "shmem/registry.h"

static const char *const kind_names[] = {
	[WINDOW_TUMBLE] = "tumble",		 [WINDOW_HOP] = "hop",
	[WINDOW_CUMULATE] = "cumulate",	 [WINDOW_SESSION] = "session",
	[WINDOW_COUNT] = "count_window", [WINDOW_GLOBAL] = "global",
};

static void
refuse_spec(const Window *window, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid %s specification", kind_names[window->kind]),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

static WindowKind
parse_kind(const char *name)
{
	for (size_t i = 0; name != NULL && i < lengthof(kind_names); i++)
	{
		if (strcmp(name, kind_names[i]) == 0)
			return (WindowKind) i;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid window specification"),
			errdetail("It names no kind of window."),
			errhint("Make one with streamwin.tumble, hop, cumulate, session, count_window or global."));
}

static int64
load_length(const Window *window, const CatalogRow *row, const char *column,
			const char *what, bool *months)
{
	if (row_isnull(row, column))
		refuse_spec(window, psprintf("Its %s is null.", what),
					"Use a positive interval, such as '1 minute'.");
	return interval_length(DatumGetIntervalP(row_datum(row, column)), what,
						   false, months);
}

static void
check_overlap(const Window *window)
{
	if ((window->size - 1) / window->slide >= MAX_WINDOWS_PER_ROW)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s has too many windows per row",
					   kind_names[window->kind]),
				errdetail("Each row would be in %lld windows, and the limit is %d.",
						  (long long) ((window->size - 1) / window->slide + 1),
						  MAX_WINDOWS_PER_ROW),
				errhint("Use a smaller size, or windows further apart."));
}

/* For month-to-date by the day or hour, every month has the ticks of the
 * longest. */
static void
subdivide_months(Window *window)
{
	if (USECS_PER_DAY % window->slide != 0)
		refuse_spec(window, "Its step does not divide every month.",
					"Use whole months, one day, or a step that divides a day.");
	window->month = 31 * USECS_PER_DAY;
	window->size *= window->month;
}

static void
load_grid(Window *window, const CatalogRow *row)
{
	const char *slide = window->kind == WINDOW_CUMULATE ? "step" : "slide";
	char *zone = row_string(row, "timezone");
	bool months;
	bool slide_months;

	window->size = load_length(window, row, "size", "size", &months);
	window->month = months ? 1 : 0;
	window->slide = window->size;
	if (window->kind != WINDOW_TUMBLE)
	{
		window->slide = load_length(window, row, "slide", slide, &slide_months);
		if (window->kind == WINDOW_CUMULATE && months && !slide_months)
			subdivide_months(window);
		else if (slide_months != months)
			refuse_spec(window,
						psprintf("Only one of its size and %s is in months.",
								 slide),
						"Give both in months, or both in days and smaller units.");
	}
	if (window->kind == WINDOW_CUMULATE && window->size % window->slide != 0)
		refuse_spec(window, "Its size is not a whole number of steps.",
					"Use a step that divides the size.");
	check_overlap(window);

	window->origin = row_int(row, "origin");
	if (TIMESTAMP_NOT_FINITE(window->origin))
		refuse_spec(window, "Its origin is infinite.",
					"Use the start of any one window.");
	window->zone = zone != NULL ? zone_by_name(zone) : NULL;
	if (!months && window->size <= USECS_PER_HOUR)
		window->zone = NULL;
}

static void
load_counts(Window *window, const CatalogRow *row)
{
	window->size = row_int(row, "size_rows");
	window->slide = row_isnull(row, "slide_rows") ? window->size :
													row_int(row, "slide_rows");
	if (window->size <= 0 || window->slide <= 0)
		refuse_spec(window, "Its size and slide must be at least one row.",
					"Use a positive number of rows.");
	check_overlap(window);
}

static void
refuse_value(const char *option, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid %s", option), errdetail_internal("%s", detail),
			errhint("%s", hint));
}

static void
load_output_options(Window *window, const CatalogRow *row)
{
	char *on_late = row_string(row, "on_late");

	window->repair_late =
		on_late != NULL && pg_strcasecmp(on_late, "repair") == 0;
	if (!window->repair_late &&
		(on_late == NULL || pg_strcasecmp(on_late, "record") != 0))
		refuse_value("on_late",
					 "It says what becomes of the windows that a late row missed.",
					 "Use 'record' or 'repair'.");

	window->keep_results = row_duration(row, "keep_results", true);
	window->max_emit_rate = DatumGetFloat8(row_datum(row, "max_emit_rate"));
	if (!row_isnull(row, "max_emit_rate") &&
		!(window->max_emit_rate >= 0.001 && window->max_emit_rate <= 1e12))
		refuse_value("max_emit_rate",
					 "It must be from 0.001 to 10^12 result rows a second.",
					 "Use NULL for no limit.");

	window->notify = row_string(row, "notify");
	if (window->notify != NULL &&
		(window->notify[0] == '\0' || strlen(window->notify) >= NAMEDATALEN))
		refuse_value("notify", "A channel's name has 1 to 63 bytes.",
					 "Give the name as pg_notify takes it.");
}

static void
load_position(Window *window, const CatalogRow *row)
{
	Datum *items;
	bool *nulls;

	window->first_commit = row_int(row, "first_commit");
	window->backfill =
		(bytea *) DatumGetPointer(row_datum(row, "backfill_record"));
	window->nbackfilled = row_array(row, "backfilled", &items, &nulls);
	window->backfilled = (int64 *) items;
}

/* Raises an error if the row is not a valid definition. */
Window *
window_from_row(const CatalogRow *row)
{
	Window *window = palloc0(sizeof(Window));
	ListCell *cell;

	window->id = (int32) row_int(row, "id");
	window->result = row_relid(row, "result");
	window->late = row_relid(row, "late");
	window->live = row_relid(row, "live");
	window->query = row_relid(row, "query");
	window->name = get_rel_name(window->result);
	foreach(cell, catalog_rows(WINDOW_INPUT, NULL, window->id))
		window->streams = lappend_int(window->streams,
									  (int) row_int(lfirst(cell), "stream_id"));

	window->kind = parse_kind(row_string(row, "kind"));
	if (!window_is_keyed(window))
		load_grid(window, row);
	else if (window->kind == WINDOW_SESSION)
		window->size = load_length(window, row, "size", "gap", NULL);
	else if (window->kind == WINDOW_COUNT)
		load_counts(window, row);
	window->ttl = row_duration(row, "ttl", false);
	window->fire_when = row_string(row, "fire_when");
	window->key = row_string(row, "key");

	window->allowed_lateness = row_duration(row, "allowed_lateness", true);
	window->final_floor = row_isnull(row, "final_floor") ?
							  DT_NOBEGIN :
							  row_int(row, "final_floor");
	load_output_options(window, row);
	window->emit_every = row_duration(row, "emit_every", false);
	window->emit_when_stalled = row_duration(row, "emit_when_stalled", false);
	window->parallelism = (int) row_int(row, "parallelism");
	window->settings = row_strings(row, "settings");
	window->paused = DatumGetBool(row_datum(row, "paused"));
	load_position(window, row);
	return window;
}

/* Why the window cannot be recomputed from its streams' tables, or NULL. */
const char *
window_repair_obstacle(const Window *window)
{
	ListCell *cell;

	if (window_is_counted(window))
		return "it depends on the order in which rows arrived";
	foreach(cell, window->streams)
	{
		Stream *stream = stream_load(lfirst_int(cell), CURRENT_VERSION);

		if (stream->time_column == NULL)
			return psprintf("stream \"%s\" is in processing time", stream->name);
		if (get_rel_relkind(stream->relid) == RELKIND_FOREIGN_TABLE)
			return psprintf("stream \"%s\" keeps no rows", stream->name);
	}
	return NULL;
}

void
window_require_repairable(const Window *window, const char *action)
{
	const char *obstacle = window_repair_obstacle(window);

	if (obstacle != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot %s", action),
				errdetail("Window \"%s\" cannot be recomputed, because %s.",
						  window->name, obstacle),
				errhint("Only windows of event time over tables that keep their rows can be.  A stream with on_update => 'ignore' lets an UPDATE pass without changing results."));
}

/* NULL if there is no such window. */
Window *
window_load(int32 id)
{
	CatalogRow *row = catalog_row(WINDOW_DEF, NULL, id, ANY_KEY);

	return row != NULL ? window_from_row(row) : NULL;
}

/* The window with this result table, or NULL. */
CatalogRow *
window_row(Oid result)
{
	List *rows =
		catalog_rows_where(WINDOW_DEF, "result", ObjectIdGetDatum(result));

	return rows != NIL ? linitial(rows) : NULL;
}

/* The window_input rows of a stream. */
List *
windows_reading(int32 stream)
{
	return catalog_rows_where(WINDOW_INPUT, "stream_id", Int64GetDatum(stream));
}

/* The first of those rows that lists a column, or NULL. */
CatalogRow *
window_reading_column(List *readers, int column_id)
{
	ListCell *cell;

	foreach(cell, readers)
	{
		Datum *ids;
		bool *nulls;
		int n = row_array(lfirst(cell), "columns", &ids, &nulls);

		for (int i = 0; i < n; i++)
		{
			if (DatumGetInt32(ids[i]) == column_id)
				return lfirst(cell);
		}
	}
	return NULL;
}

/* The name of the window that one of those rows belongs to. */
char *
window_reader_name(const CatalogRow *reader)
{
	return window_load((int32) row_int(reader, "window_id"))->name;
}

/* Makes the workers reread the definitions once this transaction commits. */
void
windows_changed(void)
{
	CacheInvalidateRelcacheByRelid(catalog_relid(WINDOW_DEF));
	registry_wake_at_end();
}

static LOCKTAG
lock_tag(int32 id, int subid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid(WINDOW_DEF), id, subid);
	return tag;
}

static bool
acquire(LOCKTAG tag, LOCKMODE mode, bool wait)
{
	if (LockAcquire(&tag, mode, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

/*
 * Running or reading a window takes this in ShareLock mode; changing its
 * definition takes it in ExclusiveLock mode.  Workers never wait for it.
 */
bool
window_lock(int32 id, LOCKMODE mode, bool wait)
{
	return acquire(lock_tag(id, 0), mode, wait);
}

bool
window_locked_by_me(int32 id)
{
	LOCKTAG tag = lock_tag(id, 0);

	return LockHeldByMe(&tag, ExclusiveLock, false);
}

/* Guards one partition's state in shared memory. */
bool
window_lock_state(int32 id, int part, LOCKMODE mode, bool wait)
{
	return acquire(lock_tag(id, part + 1), mode, wait);
}

void
window_unlock_state(int32 id, int part, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(id, part + 1);

	LockRelease(&tag, mode, false);
}

/* A window that is being created shares this, to keep its part of the log. */
bool
log_lock_trimming(LOCKMODE mode, bool wait)
{
	return acquire(lock_tag(0, 0), mode, wait);
}
