/*
 * window.c
 *	  create_window(), pause_window(), resume_window() and drop_window().
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "api/api.h"
#include "catalog/expression.h"
#include "repair/repair.h"
#include "window/grid.h"

SQL_FUNCTION(streamwin_create_window);
SQL_FUNCTION(streamwin_pause_window);
SQL_FUNCTION(streamwin_resume_window);
SQL_FUNCTION(streamwin_drop_window);

static void
refuse_option(const char *option, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot use %s with this window", option),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

/* The fields of a window_spec are columns of window_def. */
static void
copy_spec(Datum spec, CatalogRow *row)
{
	HeapTupleHeader tuple = DatumGetHeapTupleHeader(spec);
	TupleDesc desc =
		lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(tuple), -1);

	for (int i = 0; i < desc->natts; i++)
	{
		bool isnull;
		Datum value = GetAttributeByNum(tuple, (AttrNumber) (i + 1), &isnull);

		if (!isnull)
			row_set(row, NameStr(TupleDescAttr(desc, i)->attname), value);
	}
}

static void
refuse_upstream(const Window *upstream, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("window query cannot read the results of window \"%s\"",
				   upstream->name),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

/*
 * A result table is registered as a stream when a window first reads it.  The
 * lock stops the upstream window until we commit, so that it passes on exactly
 * the rows that our backfill lacks.
 */
static Stream *
stream_of_results(Oid relid)
{
	Window *upstream = window_from_row(api_window(relid, ExclusiveLock));
	CatalogRow *options;

	if (upstream->parallelism > 1)
		refuse_upstream(upstream, "Its parallelism is more than 1.",
						"Read the stream itself.");
	if (stream_row(relid) != NULL)
		return stream_find(relid);

	options = stream_register(relid, upstream->id);
	row_set_string(options, "time_column", "window_end");
	row_set_string(options, "timezone", lsecond(upstream->settings));
	row_set_string(options, "on_update", "ignore");
	catalog_store(options);
	return stream_find(relid);
}

/* Notes which relations of the query are streams, and returns the first. */
static Stream *
register_inputs(const CatalogRow *window)
{
	Stream *first = NULL;
	List *relations;
	ListCell *cell;

	plan_read_query(row_relid(window, "query"), &relations);
	foreach(cell, relations)
	{
		Oid relid = lfirst_oid(cell);
		CatalogRow *input = catalog_new_row(WINDOW_INPUT);
		Stream *stream;

		if (stream_row(relid) == NULL && window_row(relid) == NULL)
			continue;
		plan_check_access(relid);
		stream = window_row(relid) != NULL ? stream_of_results(relid) :
											 stream_find(relid);
		first = first != NULL ? first : stream;

		row_set(input, "window_id", row_datum(window, "id"));
		row_set(input, "stream_id", Int64GetDatum(stream->id));
		catalog_store(input);
	}
	if (first == NULL)
		plan_refuse_without_stream();
	return first;
}

/* Resolves what the spec leaves to the stream and the moment of creation. */
static void
complete_spec(CatalogRow *row, const Stream *stream)
{
	Window *window;

	if (row_isnull(row, "timezone"))
		row_set_string(row, "timezone", pg_get_timezone_name(stream->zone));
	window = window_from_row(row);
	if (!window_is_keyed(window) && row_isnull(row, "origin"))
	{
		pg_tz *zone = zone_by_name(row_string(row, "timezone"));
		TimestampTz origin = grid_default_origin(window, zone);

		row_set(row, "origin", TimestampTzGetDatum(origin));
	}
}

static void
normalize_expressions(CatalogRow *row, const Window *window)
{
	Oid relid =
		stream_load(linitial_int(window->streams), CURRENT_VERSION)->relid;

	if (window->key != NULL)
	{
		List *keys = expression_parse_list(relid, "key", window->key);

		row_set_string(row, "key", expression_deparse(relid, keys));
	}
	if (window->fire_when != NULL)
	{
		Node *condition =
			expression_parse(relid, "fire_when", window->fire_when, BOOLOID);

		row_set_string(row, "fire_when",
					   expression_deparse(relid, list_make1(condition)));
	}
}

/* The checks that need neither the query nor the streams. */
Window *
window_check_definition(CatalogRow *row)
{
	Window *window;

	api_require_option(row, "allowed_lateness");
	api_require_option(row, "parallelism");
	window = window_from_row(row);
	if (window->key != NULL && !window_is_keyed(window))
		refuse_option("key",
					  "Only session, count and global windows have keys of their own.",
					  "Use GROUP BY in the query.");
	if (window->allowed_lateness > 0 && window_is_counted(window))
		refuse_option("allowed_lateness",
					  "No row is late for a count or global window.",
					  "Leave it out.");
	if (window->parallelism < 1 || window->parallelism > MAX_LANES)
		refuse_option("that parallelism",
					  psprintf("It must be between 1 and %d.", MAX_LANES),
					  "Use about as many workers as there are idle cores.");
	return window;
}

/* A window that corrects its results needs readers that can follow. */
static void
check_corrections(const Window *window)
{
	CatalogRow *results = stream_row(window->result);
	ListCell *cell;

	if (window->repair_late)
		repair_require_possible(window, "use on_late => 'repair'");
	if (window->allowed_lateness > 0)
		repair_require_readers_possible(window, "use allowed_lateness");
	if (window->parallelism > 1 && results != NULL)
		refuse_option("parallelism", "Another window reads its results.",
					  "Leave it at 1.");
	if (window->parallelism > 1 && OidIsValid(export_find(window)))
		refuse_option("parallelism", "It is exported.", "Leave it at 1.");

	foreach(cell, window->streams)
	{
		Window *upstream =
			window_load(stream_load(lfirst_int(cell), CURRENT_VERSION)->upstream);

		if (upstream != NULL &&
			(upstream->allowed_lateness > 0 || upstream->repair_late))
			window_require_repairable(
				window,
				psprintf("read the results of \"%s\", which late rows can change",
						 upstream->name));
	}
}

bool
window_can_be_shared(const QueryPlan *plan)
{
	/* To replace its stored rows, a worker must be able to tell them by key. */
	bool replaces = !window_is_counted(plan->window);
	bool by_key = !replaces || plan->direct;

	for (int k = 0; by_key && k < plan->nkeys; k++)
		by_key = key_hash_is_portable(&plan->keys[k]) &&
				 (!replaces || plan->key_outputs[k] >= 0);
	return by_key && plan->nkeys > 0;
}

static void
check_parallelism(const QueryPlan *plan)
{
	if (plan->window->parallelism > 1 && !window_can_be_shared(plan))
		refuse_option(
			"parallelism",
			"Workers share a window by key, so each result row must come from one key.",
			"Use an incremental query that selects its GROUP BY columns, with nothing but HAVING above it.");
}

static void
record_columns(const QueryPlan *plan)
{
	for (int i = 0; i < plan->ninputs; i++)
	{
		PlanInput *input = &plan->inputs[i];
		CatalogRow *row = catalog_row(WINDOW_INPUT, NULL, plan->window->id,
									  input->stream->id);
		Datum *ids = palloc(bms_num_members(input->columns) * sizeof(Datum));
		int n = 0;

		for (int attnum = 0;
			 (attnum = bms_next_member(input->columns, attnum)) > 0;)
		{
			StreamColumn *column =
				stream_column(input->stream, (AttrNumber) attnum);

			ids[n++] = Int32GetDatum(column->id);
		}
		row_set_array(row, "columns", ids, NULL, n);
		catalog_store(row);
		CacheInvalidateRelcacheByRelid(input->stream->relid);
	}
}

/* Plans the window as a worker will, so that a wrong definition fails now. */
Window *
window_try_out(CatalogRow *row)
{
	Window *window;
	Identity saved;
	QueryPlan *plan;

	normalize_expressions(row, window_from_row(row));
	window = window_from_row(row);
	check_corrections(window);

	identity_assume(window, &saved);
	plan = plan_create(window);
	check_parallelism(plan);
	firing_check(plan);
	identity_restore(&saved);
	record_columns(plan);
	return window;
}

Datum
streamwin_create_window(PG_FUNCTION_ARGS)
{
	bool backfill = DatumGetBool(api_required(fcinfo, "backfill"));
	CatalogRow *row;
	Stream *stream;
	const char *zone;
	Window *window;

	api_begin_change(fcinfo);
	row = catalog_new_row(WINDOW_DEF);
	row_set(row, "id", Int64GetDatum(catalog_nextval(OBJECT_IDS)));
	row_set(row, "paused", BoolGetDatum(false));
	copy_spec(api_required(fcinfo, "spec"), row);
	api_copy_options(fcinfo, row);
	window_check_definition(row);

	window_create_relations(row, DatumGetTextPP(api_required(fcinfo, "name")),
							TextDatumGetCString(api_required(fcinfo, "query")));
	stream = register_inputs(row);
	zone = pg_get_timezone_name(stream->zone);
	row_set_strings(row, "settings", identity_current_settings(zone));
	complete_spec(row, stream);
	window = window_try_out(row);

	backfill_create(row, window, backfill);
	catalog_store(row);
	progress_create(window_from_row(row));
	windows_changed();
	PG_RETURN_VOID();
}

static Datum
set_paused(FunctionCallInfo fcinfo, bool paused)
{
	CatalogRow *row = api_window_to_change(fcinfo);

	row_set(row, "paused", BoolGetDatum(paused));
	catalog_store(row);
	windows_changed();
	PG_RETURN_VOID();
}

Datum
streamwin_pause_window(PG_FUNCTION_ARGS)
{
	return set_paused(fcinfo, true);
}

Datum
streamwin_resume_window(PG_FUNCTION_ARGS)
{
	return set_paused(fcinfo, false);
}

static void
drop_relation(const CatalogRow *window, const char *column,
			  DropBehavior behavior)
{
	ObjectAddress address;

	ObjectAddressSet(address, RelationRelationId, row_relid(window, column));
	if (get_rel_name(address.objectId) != NULL)
		performDeletion(&address, behavior, 0);
}

/* A result table is a stream only as long as some window reads it. */
static void
release_input(CatalogRow *input)
{
	int32 id = (int32) row_int(input, "stream_id");
	CatalogRow *stream = catalog_row(STREAM_DEF, NULL, id, ANY_KEY);
	Oid relid = stream != NULL ? row_relid(stream, "relid") : InvalidOid;

	catalog_delete(input);
	if (get_rel_name(relid) == NULL)
		return;
	CacheInvalidateRelcacheByRelid(relid);
	if (!row_isnull(stream, "upstream"))
	{
		window_lock((int32) row_int(stream, "upstream"), ExclusiveLock, true);
		if (windows_reading(id) == NIL)
			stream_unregister(stream);
	}
}

/*
 * Removes a locked window and its views.  Some of its relations may have been
 * dropped already.
 */
void
window_remove(CatalogRow *window, DropBehavior behavior)
{
	int32 id = (int32) row_int(window, "id");
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_INPUT, NULL, id))
		release_input(lfirst(cell));
	progress_delete(id);
	blob_delete(backfill_blob(window), PG_INT64_MAX);
	catalog_delete(window);
	windows_changed();

	drop_relation(window, "live", behavior);
	drop_relation(window, "query", behavior);
}

Datum
streamwin_drop_window(PG_FUNCTION_ARGS)
{
	bool drop_tables = DatumGetBool(api_required(fcinfo, "drop_tables"));
	CatalogRow *row = api_window_to_change(fcinfo);
	Oid result = row_relid(row, "result");
	CatalogRow *stream = stream_row(result);

	if (stream != NULL)
		stream_require_unread(stream, "window");
	window_remove(row, DROP_RESTRICT);
	if (drop_tables)
		api_execute("DROP TABLE %s, %s", table_sql_name(result),
					table_sql_name(row_relid(row, "late")));
	PG_RETURN_VOID();
}
