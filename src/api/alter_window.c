/*
 * alter_window.c
 *	  alter_window().
 *
 * Replay must see the options that the first run saw, so a change that bears on
 * state is made together with a checkpoint.  A new query, key or parallelism
 * makes the old state useless: the caller then does the worker's job, catching
 * up with the log and recomputing from the tables, all in its own transaction.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "repair/repair.h"

#define ALIGNMENT_RETRY_USECS 200

typedef struct Partition
{
	CatalogRow *progress;
	Engine *engine;
} Partition;

SQL_FUNCTION(streamwin_alter_window);

static List *
recover_partitions(const Window *window,
				   void (*recover)(Engine *, const CatalogRow *))
{
	List *partitions = NIL;
	ListCell *cell;

	PushCopiedSnapshot(GetTransactionSnapshot());
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id))
	{
		Partition *partition = palloc(sizeof(Partition));

		partition->progress = lfirst(cell);
		partition->engine =
			engine_create(window->id, foreach_current_index(cell), NULL);
		recover(partition->engine, partition->progress);
		partitions = lappend(partitions, partition);
	}
	PopActiveSnapshot();
	return partitions;
}

/* Leaves a snapshot active, and returns whether it sees just what was consumed. */
static bool
catch_up(List *partitions, bool muted)
{
	int64 through = commit_settled();
	bool aligned = true;
	ListCell *cell;

	PushCopiedSnapshot(GetTransactionSnapshot());
	through = commit_visible_through(GetActiveSnapshot(), through);
	foreach(cell, partitions)
	{
		Partition *partition = lfirst(cell);
		Production production = {
			.through = through, .deadline = DT_NOEND, .muted = muted};

		engine_produce(partition->engine, partition->progress, &production);
		aligned &= engine_is_aligned(partition->engine);
	}
	return aligned;
}

/* The new generation makes the worker, and readers, drop the state they have. */
static void
store_partitions(List *partitions)
{
	ListCell *cell;

	foreach(cell, partitions)
	{
		Partition *partition = lfirst(cell);

		engine_note_progress(partition->engine, partition->progress);
		row_add(partition->progress, "generation", 1);
		row_add(partition->progress, "outputs", 1);
		catalog_store(partition->progress);
		MemoryContextDelete(partition->engine->context);
	}
}

/* With in_step, first brings all partitions to the same position. */
static void
checkpoint_window(const Window *window, bool in_step)
{
	Identity saved;
	List *partitions;
	ListCell *cell;

	identity_assume(window, &saved);
	partitions = recover_partitions(window, engine_recover);
	if (in_step)
	{
		catch_up(partitions, false);
		PopActiveSnapshot();
	}
	foreach(cell, partitions)
	{
		Partition *partition = lfirst(cell);

		checkpoint_write(partition->engine, partition->progress);
	}
	store_partitions(partitions);
	identity_restore(&saved);
}

/* Windows that are final must stay so when allowed_lateness grows. */
static void
raise_final_floor(const Window *old, CatalogRow *row)
{
	TimestampTz floor = old->final_floor;
	Identity saved;
	ListCell *cell;

	identity_assume(old, &saved);
	foreach(cell, catalog_rows(WINDOW_PROGRESS, NULL, old->id))
	{
		Engine *engine = engine_snapshot(lfirst(cell), false);

		floor = Max(floor,
					window_final_through(old, engine->clock->times->watermark));
		MemoryContextDelete(engine->context);
	}
	identity_restore(&saved);
	row_set(row, "final_floor", TimestampTzGetDatum(floor));
}

/* Partition 0 takes over the others' counters and repairs, and is then copied. */
static void
repartition(const Window *window)
{
	static const char *const counters[] = {"rows_late", "rows_out", "restarts"};
	List *rows = catalog_rows(WINDOW_PROGRESS, NULL, window->id);
	CatalogRow *first = linitial(rows);
	ListCell *cell;

	for_each_from(cell, rows, 1)
	{
		CatalogRow *other = lfirst(cell);

		for (size_t i = 0; i < lengthof(counters); i++)
			row_add(first, counters[i], row_int(other, counters[i]));
		row_add(first, "outputs", row_int(other, "outputs"));
		row_add(first, "generation", row_int(other, "generation"));
		row_set(first, "longest_window",
				Max(row_int(first, "longest_window"),
					row_int(other, "longest_window")));
		row_set(first, "written_through",
				Max(row_int(first, "written_through"),
					row_int(other, "written_through")));
		progress_delete_part(other);
	}
	catalog_store(first);

	for (int part = 1; part < window->parallelism; part++)
	{
		for (size_t i = 0; i < lengthof(counters); i++)
			row_set_null(first, counters[i]);
		ItemPointerSetInvalid(&first->tid);
		row_set(first, "part", Int64GetDatum(part));
		catalog_store(first);
		buckets_copy(bucket_owner(window->id, 0),
					 bucket_owner(window->id, part), ALL_TIME,
					 REPAIR_NOT_NEEDED);
	}
}

static void
rebuild(const Window *window)
{
	Identity saved;
	List *partitions;
	ListCell *cell;

	identity_assume(window, &saved);
	partitions = recover_partitions(window, engine_recover_clock);
	while (!catch_up(partitions, true))
	{
		PopActiveSnapshot();
		CHECK_FOR_INTERRUPTS();
		pg_usleep(ALIGNMENT_RETRY_USECS);
	}
	foreach(cell, partitions)
	{
		Partition *partition = lfirst(cell);

		repair_everything(partition->engine, partition->progress);
	}
	PopActiveSnapshot();
	store_partitions(partitions);
	identity_restore(&saved);
}

/* Its own rows are in the tables but not yet in the log, and would count twice. */
static void
check_can_rebuild(const Window *window)
{
	repair_require_possible(window, "change the query, key or parallelism");
	if (repair_has_own_rows(window))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot recompute window \"%s\" in a transaction that has written to its streams",
					   window->name),
				errdetail("The window has not been given those rows yet."),
				errhint("Commit first."));
}

static void
check_same_streams(const Window *window)
{
	List *streams = NIL;
	List *relations;
	ListCell *cell;

	plan_read_query(window->query, &relations);
	foreach(cell, relations)
	{
		CatalogRow *stream = stream_row(lfirst_oid(cell));

		if (stream != NULL || window_row(lfirst_oid(cell)) != NULL)
			streams =
				lappend_int(streams,
							stream != NULL ? (int) row_int(stream, "id") : 0);
	}
	list_sort(streams, list_int_cmp);
	if (!equal(streams, window->streams))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("new query of window \"%s\" must read the same streams",
					   window->name),
				errdetail("The window keeps its watermark, which is made of theirs."),
				errhint("Create another window."));
}

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

Datum
streamwin_alter_window(PG_FUNCTION_ARGS)
{
	CatalogRow *row = api_window_to_change(fcinfo);
	Window *old = window_from_row(row);
	Window *window;
	bool repartitions;
	bool rebuilds;

	api_require_read_committed("alter_window");
	api_copy_options(fcinfo, row);
	window = window_check_definition(row);
	repartitions = window->parallelism != old->parallelism;
	rebuilds = api_is_given(fcinfo, "query") || repartitions ||
			   !same_text(window->key, old->key);

	if (rebuilds)
		check_can_rebuild(old);
	if (window->allowed_lateness != old->allowed_lateness)
		raise_final_floor(old, row);
	if (repartitions || (window->allowed_lateness != old->allowed_lateness))
		checkpoint_window(old, repartitions);

	if (api_is_given(fcinfo, "query"))
	{
		Datum query = api_required(fcinfo, "query");

		window_replace_query(row, TextDatumGetCString(query));
		check_same_streams(window_from_row(row));
	}
	window = window_try_out(row);
	catalog_store(row);

	if (repartitions)
		repartition(window);
	if (rebuilds)
		rebuild(window);
	CacheInvalidateRelcacheByRelid(window->result);
	windows_changed();
	PG_RETURN_VOID();
}
