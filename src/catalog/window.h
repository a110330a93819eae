/*
 * window.h
 *	  Window definitions, and the locks that guard them.
 */
#ifndef STREAMWIN_WINDOW_H
#define STREAMWIN_WINDOW_H

#include "storage/lockdefs.h"

#include "catalog/duration.h"

/* The most windows that one row may belong to. */
#define MAX_WINDOWS_PER_ROW 100000

typedef enum WindowKind
{
	WINDOW_TUMBLE,
	WINDOW_HOP,
	WINDOW_CUMULATE,
	WINDOW_SESSION,
	WINDOW_COUNT,
	WINDOW_GLOBAL
} WindowKind;

typedef struct Window
{
	int32 id;
	char *name;
	Oid result;
	Oid late;
	Oid live;
	Oid query;
	List *streams; /* their ids, ascending */

	WindowKind kind;
	int64 size;	 /* in ticks (see window/grid.h) or rows; a session's gap */
	int64 slide; /* in the same unit; a cumulate's step */
	int64 month; /* ticks in a month, or 0 if the size is not in months */
	TimestampTz origin;
	pg_tz *zone; /* NULL if the windows do not follow a wall clock */
	Duration ttl;
	char *fire_when;
	char *key;

	Duration allowed_lateness;
	TimestampTz final_floor; /* final through here before that was raised */
	bool repair_late;
	Duration keep_results;
	double max_emit_rate; /* 0 for none */
	char *notify;
	Duration emit_every;
	Duration emit_when_stalled;
	int parallelism;
	List *settings; /* names and values in turn */
	bool paused;

	/* Where it joined the log; see backfill.c. */
	int64 first_commit;
	bytea *backfill;
	int64 *backfilled; /* ascending */
	int nbackfilled;
} Window;

/* Does each key have windows of its own? */
static inline bool
window_is_keyed(const Window *window)
{
	return window->kind >= WINDOW_SESSION;
}

/* Does it take rows in order of arrival, so that none is late? */
static inline bool
window_is_counted(const Window *window)
{
	return window->kind == WINDOW_COUNT || window->kind == WINDOW_GLOBAL;
}

/* Windows that end by the time returned are final. */
static inline TimestampTz
window_final_through(const Window *window, TimestampTz watermark)
{
	return Max(window->final_floor,
			   time_minus(watermark, window->allowed_lateness));
}

extern const char *window_repair_obstacle(const Window *window);
extern void window_require_repairable(const Window *window, const char *action);
extern Window *window_from_row(const CatalogRow *row);
extern Window *window_load(int32 id);
extern CatalogRow *window_row(Oid result);
extern List *windows_reading(int32 stream);
extern CatalogRow *window_reading_column(List *readers, int column_id);
extern char *window_reader_name(const CatalogRow *reader);
extern void windows_changed(void);

extern bool window_lock(int32 id, LOCKMODE mode, bool wait);
extern bool window_locked_by_me(int32 id);
extern bool window_lock_state(int32 id, int part, LOCKMODE mode, bool wait);
extern void window_unlock_state(int32 id, int part, LOCKMODE mode);
extern bool log_lock_trimming(LOCKMODE mode, bool wait);

/* keep_results removes the windows that end by this; only final ones do. */
static inline TimestampTz
window_expired_through(const Window *window, TimestampTz watermark)
{
	if (window->keep_results == FOREVER)
		return DT_NOBEGIN;
	return time_minus(watermark,
					  Max(window->keep_results, window->allowed_lateness));
}

#endif /* STREAMWIN_WINDOW_H */
