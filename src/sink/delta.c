/*
 * delta.c
 *	  Changing stored result rows, without rewriting those that stay the same.
 *
 * A delta counts, for each distinct row, how many copies are to be added or
 * taken back.  Applying it reads the stored rows of the windows concerned,
 * deletes those that must go, and inserts those that are missing.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "sink/sink.h"

#define LARGE_DELTA_BYTES ((Size) 16 * 1024 * 1024)
#define ROWS_PER_FETCH 1024
#define MAX_NEAR_TRIES 256

/* Keyed by a bytea that holds padding and then the row's image. */
typedef struct Change
{
	GroupHeader group;
	int32 count;
} Change;

#define IMAGE_OFFSET MAXALIGN(VARHDRSZ)

typedef struct Bounds
{
	TimestampTz start;
	TimestampTz end;
} Bounds;

struct Delta
{
	Sink *sink;
	MemoryContext row_context;
	KeyType key;
	GroupLayout layout;
	GroupIndex index;
	GroupTable changes;
	bool replacing; /* the rows counted are all that these windows have */
	WindowSet windows;
	DifferenceCallback report; /* if not NULL, nothing is changed */
	void *report_arg;
	Datum *values;
	bool *nulls;
};

Delta *
delta_create(Sink *sink)
{
	MemoryContext previous = MemoryContextSwitchTo(sink->context);
	Delta *delta = palloc0(sizeof(Delta));

	delta->sink = sink;
	delta->row_context =
		AllocSetContextCreate(sink->context, "streamwin delta row",
							  ALLOCSET_DEFAULT_SIZES);
	key_type_init(&delta->key, BYTEAOID, InvalidOid);
	group_layout_init(&delta->layout, sizeof(Change), &delta->key, 1);
	delta->changes =
		(GroupTable){arena_create(NULL), &delta->index, &delta->layout};
	delta->values = palloc((sink->desc->natts + 1) * sizeof(Datum));
	delta->nulls = palloc(sink->desc->natts + 1);
	MemoryContextSwitchTo(previous);
	return delta;
}

bool
delta_is_empty(const Delta *delta)
{
	return delta->index.count == 0 && !delta->replacing;
}

bool
delta_is_large(const Delta *delta)
{
	return delta->changes.arena->used_bytes > LARGE_DELTA_BYTES;
}

static bool
is_float(const ValueType *type)
{
	return type->type == FLOAT8OID || type->type == FLOAT4OID;
}

/*
 * The last bits of a float sum depend on the order of the rows.  A nudge of 1
 * or -1 first moves the value by a fraction of the last digit that is kept.
 */
static Datum
round_float(const ValueType *type, Datum value, int nudge)
{
	char text[32];

	if (type->type == FLOAT8OID)
	{
		snprintf(text, sizeof(text), "%.9g",
				 DatumGetFloat8(value) * (1 + nudge * 1e-10));
		return Float8GetDatum(strtod(text, NULL));
	}
	snprintf(text, sizeof(text), "%.4g",
			 DatumGetFloat4(value) * (1 + nudge * 2e-5));
	return Float4GetDatum(strtof(text, NULL));
}

static Datum *
round_floats(const RowType *type, const Datum *values)
{
	Datum *rounded = palloc(type->n * sizeof(Datum));

	for (int i = 0; i < type->n; i++)
		rounded[i] = is_float(&type->types[i]) ?
						 round_float(&type->types[i], values[i], 0) :
						 values[i];
	return rounded;
}

static Change *
change_of(Delta *delta, const Datum *values, const bool *nulls)
{
	MemoryContext previous = MemoryContextSwitchTo(delta->row_context);
	StringInfoData image;
	Datum key;
	Change *change;

	if (delta->report != NULL)
		values = round_floats(&delta->sink->windower->result_type, values);
	initStringInfo(&image);
	memset(value_reserve(&image, IMAGE_OFFSET), 0, IMAGE_OFFSET);
	row_write(&image, &delta->sink->windower->result_type, values, nulls);
	SET_VARSIZE(image.data, image.len);
	key = PointerGetDatum(image.data);
	change =
		(Change *) group_lookup(&delta->changes, &(Vector){&key}, 1).records[0];
	MemoryContextSwitchTo(previous);
	MemoryContextReset(delta->row_context);
	return change;
}

static const char *
image_of(const Delta *delta, const Change *change)
{
	return bytes_data(delta->changes.arena,
					  FIELD(const Bytes, (const char *) change,
							delta->layout.keys->offset)) +
		   IMAGE_OFFSET;
}

void
delta_add(Delta *delta, Datum *values, bool *nulls, int change)
{
	change_of(delta, values, nulls)->count += change;
}

/* The delta must be empty, and be applied when the windows' rows are in it. */
void
delta_replace(Delta *delta, WindowSet windows)
{
	delta->replacing = true;
	delta->windows = windows;
}

/* Makes applying the delta report the rows that differ, instead. */
void
delta_only_compare(Delta *delta, DifferenceCallback callback, void *arg)
{
	delta->report = callback;
	delta->report_arg = arg;
}

/* With parallelism, the rest of a window's rows are other workers'. */
static bool
is_ours(Delta *delta)
{
	Windower *windower = delta->sink->windower;
	QueryPlan *plan = windower->plan;
	MemoryContext previous;
	Vector *keys;
	bool ours;

	if (windower->def->parallelism == 1)
		return true;

	previous = MemoryContextSwitchTo(delta->row_context);
	keys = palloc(plan->nkeys * sizeof(Vector));
	for (int k = 0; k < plan->nkeys; k++)
	{
		int i = RESULT_FIRST_COLUMN + plan->key_outputs[k];

		if (!delta->nulls[i] && !plan->keys[k].value.as_text)
			delta->values[i] =
				value_to_stored(&plan->keys[k].value, delta->values[i]);
		keys[k] = (Vector){&delta->values[i], &delta->nulls[i]};
	}
	ours =
		*windower_flag_partition(windower,
								 group_stored_keys(&windower->layout, keys, 1),
								 1, delta->sink->part);
	MemoryContextSwitchTo(previous);
	if (!ours)
		MemoryContextReset(delta->row_context);
	return ours;
}

/*
 * A float that all but rounds the other way may have done so in the computed
 * row.  Looks for that row, varying the stored one from a column on.
 */
static Change *
find_near(Delta *delta, int column, int *tries)
{
	const RowType *row = &delta->sink->windower->result_type;
	Change *found = NULL;

	for (int i = column; found == NULL && i < row->n; i++)
	{
		const ValueType *type = &row->types[i];
		Datum value = delta->values[i];

		if (delta->nulls[i] || !is_float(type))
			continue;
		for (int nudge = -1; found == NULL && nudge <= 1; nudge += 2)
		{
			delta->values[i] = round_float(type, value, nudge);
			if (delta->values[i] == round_float(type, value, 0) ||
				++*tries > MAX_NEAR_TRIES)
				continue;
			found = change_of(delta, delta->values, delta->nulls);
			if (found->count <= 0)
				found = find_near(delta, i + 1, tries);
		}
		delta->values[i] = value;
	}
	return found;
}

/* Decides on the stored row in delta->values, and counts it off. */
static bool
must_go(Delta *delta)
{
	Change *change;

	if (delta->replacing && !is_ours(delta))
		return false;
	change = change_of(delta, delta->values, delta->nulls);
	if (delta->report != NULL && change->count <= 0)
		change = find_near(delta, 0, &(int){0});
	if (delta->replacing)
		return change == NULL || change->count-- <= 0;
	if (change->count >= 0)
		return false;
	change->count++;
	return true;
}

/* Returns whether the stored row in delta->values is really to be deleted. */
static bool
dismiss(Delta *delta)
{
	MemoryContext previous = MemoryContextSwitchTo(delta->row_context);

	if (delta->report != NULL)
		delta->report(delta->report_arg, delta->values, delta->nulls, true);
	else
		sink_note_deletion(delta->sink, delta->values, delta->nulls);
	MemoryContextSwitchTo(previous);
	return delta->report == NULL;
}

static void
delete_rows(Delta *delta, Datum *tids, int n)
{
	Oid type = TIDARRAYOID;
	Datum array = PointerGetDatum(construct_array(tids, n, TIDOID,
												  sizeof(ItemPointerData),
												  false, TYPALIGN_SHORT));
	char *sql =
		psprintf("DELETE FROM ONLY %s WHERE ctid OPERATOR(pg_catalog.=) ANY ($1)",
				 table_sql_name(delta->sink->windower->def->result));

	SPI_execute_with_args(sql, 1, &type, &array, NULL, false, 0);
	SPI_freetuptable(SPI_tuptable);
	pfree(DatumGetPointer(array));
	pfree(sql);
}

static void
compare_windows(Delta *delta, SPIPlanPtr plan, WindowSet windows)
{
	Datum arguments[] = {TimestampTzGetDatum(windows.least_start),
						 TimestampTzGetDatum(windows.greatest_start),
						 TimestampTzGetDatum(windows.least_end),
						 TimestampTzGetDatum(windows.greatest_end)};
	Portal cursor =
		SPI_cursor_open(NULL, plan, arguments, NULL, delta->report != NULL);
	Datum tids[ROWS_PER_FETCH];
	uint64 fetched;

	do
	{
		SPITupleTable *rows;
		int n = 0;

		SPI_cursor_fetch(cursor, true, ROWS_PER_FETCH);
		rows = SPI_tuptable;
		fetched = SPI_processed;
		for (uint64 i = 0; i < fetched; i++)
		{
			heap_deform_tuple(rows->vals[i], rows->tupdesc, delta->values,
							  delta->nulls);
			if (must_go(delta) && dismiss(delta))
				tids[n++] = delta->values[delta->sink->desc->natts];
		}
		if (n > 0)
			delete_rows(delta, tids, n);
		SPI_freetuptable(rows);
	} while (fetched == ROWS_PER_FETCH);
	SPI_cursor_close(cursor);
}

static int
compare_bounds(const ListCell *a, const ListCell *b)
{
	return memcmp(lfirst(a), lfirst(b), sizeof(Bounds));
}

/* The windows that have rows to take back, sorted so that repeats adjoin. */
static List *
windows_to_compare(Delta *delta)
{
	List *windows = NIL;
	GroupScan scan = {0};
	Ref ref;

	while ((ref = group_next(&delta->changes, &scan)) != 0)
	{
		Change *change = arena_at(delta->changes.arena, ref);

		/* The bounds are an image's first values, after its null flags. */
		if (change->count < 0)
			windows =
				lappend(windows, unconstify(char *, image_of(delta, change)) +
									 MAXALIGN(delta->sink->desc->natts));
	}
	list_sort(windows, compare_bounds);
	return windows;
}

static SPIPlanPtr
prepare_select(Sink *sink)
{
	Oid types[] = {TIMESTAMPTZOID, TIMESTAMPTZOID, TIMESTAMPTZOID,
				   TIMESTAMPTZOID};

	return SPI_prepare(psprintf("SELECT %s, ctid FROM ONLY %s"
								" WHERE window_start OPERATOR(pg_catalog.>=) $1"
								" AND window_start OPERATOR(pg_catalog.<=) $2"
								" AND window_end OPERATOR(pg_catalog.>=) $3"
								" AND window_end OPERATOR(pg_catalog.<=) $4",
								table_sql_columns(sink->desc),
								table_sql_name(sink->windower->def->result)),
					   lengthof(types), types);
}

static void
delete_outdated(Delta *delta)
{
	const ListCell *previous = NULL;
	SPIPlanPtr plan;
	ListCell *cell;

	SPI_connect();
	plan = prepare_select(delta->sink);
	if (delta->replacing)
		compare_windows(delta, plan, delta->windows);
	foreach(cell, delta->replacing ? NIL : windows_to_compare(delta))
	{
		Bounds *window = lfirst(cell);

		if (previous == NULL || compare_bounds(previous, cell) != 0)
			compare_windows(delta, plan,
							(WindowSet){window->start, window->start,
										window->end, window->end});
		previous = cell;
	}
	SPI_finish();
}

void
delta_apply(Delta *delta)
{
	GroupScan scan = {0};
	Ref ref;

	if (delta_is_empty(delta))
		return;
	if (delta->sink->result != NULL)
		table_writer_flush(delta->sink->result);
	delete_outdated(delta);

	while ((ref = group_next(&delta->changes, &scan)) != 0)
	{
		Change *change = arena_at(delta->changes.arena, ref);
		MemoryContext previous = MemoryContextSwitchTo(delta->row_context);

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < change->count; i++)
		{
			row_read(image_of(delta, change),
					 &delta->sink->windower->result_type, delta->values,
					 delta->nulls);
			if (delta->report != NULL)
				delta->report(delta->report_arg, delta->values, delta->nulls,
							  false);
			else
				sink_insert(delta->sink, delta->values, delta->nulls);
		}
		MemoryContextSwitchTo(previous);
		MemoryContextReset(delta->row_context);
	}
	arena_reset(delta->changes.arena);
	delta->index = (GroupIndex){0};
	delta->replacing = false;
}
