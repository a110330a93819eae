/*
 * firing.c
 *	  From a window's records to its result rows.
 *
 * A query that only filters and projects groups is evaluated directly, as the
 * records come.  Any other is handed to the executor once all have come.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "plan/firing.h"
#include "plan/scan.h"

/* The query is planned again when an input is this many times its estimate. */
#define REPLAN_FACTOR 8
#define MIN_ROW_ESTIMATE 100

/* A window with this many rows or groups gets at least this much work_mem. */
#define LARGE_WINDOW_ROWS 10000
#define LARGE_WINDOW_WORK_MEM_KB (64 * 1024)

#define QUERY_TEXT "streamwin window query"

typedef struct Source
{
	RowSource base; /* of row images, or of records if it is aggregated */
	Firing *firing;
	PlanInput *input;
	int64 capacity;
	double estimate;
	Datum *values;
	bool *nulls;
} Source;

struct Firing
{
	DestReceiver receiver;
	QueryPlan *plan;
	const GroupLayout *keys;
	RowCallback callback;
	void *arg;
	MemoryContextCallback cleanup;

	/* The window being fired. */
	MemoryContext window_context;
	Firing *outer;
	Datum *values;
	bool *nulls;
	const Arena *arena;
	const Arena *key_arena;
	const char *key_record; /* NULL if each record has its own keys */

	ExprContext *context; /* this and the next two only with a direct plan */
	ExprState *having;
	ProjectionInfo *projection;

	Source *sources;
	QueryEnvironment *environment;
	MemoryContext statement_context;
	PlannedStmt *statement;
};

static Firing *current;

SQL_FUNCTION(streamwin_window_start);
SQL_FUNCTION(streamwin_window_end);

static Datum
current_bound(int column)
{
	if (current == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("window_start() and window_end() can be called only by a window's query"));
	return current->values[column];
}

Datum
streamwin_window_start(PG_FUNCTION_ARGS)
{
	return current_bound(RESULT_START);
}

Datum
streamwin_window_end(PG_FUNCTION_ARGS)
{
	return current_bound(RESULT_END);
}

static void
finish_group(Firing *firing, const PlanInput *input, const char *record,
			 Datum *values, bool *nulls)
{
	int nkeys = firing->plan->nkeys;
	ListCell *cell;

	for (int k = 0; k < nkeys; k++)
		values[k] = firing->key_record != NULL ?
						group_key(firing->key_arena, &firing->keys->keys[k],
								  firing->key_record, &nulls[k]) :
						group_key(firing->arena, &firing->keys->keys[k], record,
								  &nulls[k]);
	foreach(cell, input->accums)
	{
		Accum *accum = lfirst(cell);
		int i = nkeys + foreach_current_index(cell);

		values[i] =
			accum->methods->finish(accum, firing->arena, record, &nulls[i]);
	}
}

static void
fetch_group(RowSource *base, const char *row, Datum *values, bool *nulls)
{
	Source *source = (Source *) base;

	finish_group(source->firing, source->input, row, values, nulls);
}

static void
fetch_buffered(RowSource *base, const char *row, Datum *values, bool *nulls)
{
	Source *source = (Source *) base;
	ListCell *cell;

	row_read(row, &source->input->buffer->arg_types, source->values,
			 source->nulls);
	foreach(cell, source->input->buffered)
	{
		values[lfirst_int(cell) - 1] =
			source->values[foreach_current_index(cell)];
		nulls[lfirst_int(cell) - 1] =
			source->nulls[foreach_current_index(cell)];
	}
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Firing *firing = (Firing *) receiver;
	int natts = firing->plan->output->natts;

	slot_getallattrs(slot);
	memcpy(firing->values + RESULT_FIRST_COLUMN, slot->tts_values,
		   natts * sizeof(Datum));
	memcpy(firing->nulls + RESULT_FIRST_COLUMN, slot->tts_isnull, natts);
	firing->callback(firing->arg, firing->values, firing->nulls);
	return true;
}

static void
prepare_direct(Firing *firing)
{
	QueryPlan *plan = firing->plan;
	RangeTblEntry *groups = llast(plan->inputs[0].entries);
	List *targets =
		list_truncate(list_copy(plan->query->targetList), plan->output->natts);
	TupleDesc desc =
		BuildDescFromLists(groups->eref->colnames, groups->coltypes,
						   groups->coltypmods, groups->colcollations);
	Expr *having = expression_planner((Expr *) plan->query->jointree->quals);
	TupleTableSlot *result =
		MakeSingleTupleTableSlot(plan->output, &TTSOpsVirtual);

	firing->context = CreateStandaloneExprContext();
	firing->context->ecxt_scantuple =
		ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
	firing->having = ExecInitQual(make_ands_implicit(having), NULL);
	firing->projection =
		ExecBuildProjectionInfo((List *) expression_planner((Expr *) targets),
								firing->context, result, NULL, desc);
}

static void
prepare_sources(Firing *firing)
{
	QueryPlan *plan = firing->plan;

	firing->environment = create_queryEnv();
	firing->statement_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin statement",
							  ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < plan->ninputs; i++)
	{
		Source *source = &firing->sources[i];
		EphemeralNamedRelation relation =
			palloc0(sizeof(EphemeralNamedRelationData));
		TupleDesc desc = plan->inputs[i].program->desc;

		source->firing = firing;
		source->input = &plan->inputs[i];
		source->base =
			source->input->buffer == NULL ?
				(RowSource){0, NULL,
							plan->nkeys + list_length(source->input->accums),
							NULL, fetch_group} :
				(RowSource){0, NULL, desc->natts, desc, fetch_buffered};
		source->values = palloc(desc->natts * sizeof(Datum));
		source->nulls = palloc(desc->natts);
		relation->md.name = row_source_name(i, source->input->lookup_keys);
		relation->reldata = source;
		register_ENR(firing->environment, relation);
	}
}

/* After an error, the firing that it interrupted is no longer current. */
static void
forget_firing(void *arg)
{
	if (current == arg)
		current = NULL;
}

/*
 * Lasts until the plan's step context is reset.  keys says where the keys are
 * in the records, or in the one given to firing_set_key().
 */
Firing *
firing_create(QueryPlan *plan, const GroupLayout *keys, RowCallback callback,
			  void *arg)
{
	MemoryContext previous = MemoryContextSwitchTo(plan->step_context);
	Firing *firing = palloc0(sizeof(Firing));
	int natts = plan->output->natts + RESULT_EXTRA_COLUMNS;

	firing->receiver = *None_Receiver;
	firing->receiver.receiveSlot = receive_row;
	firing->plan = plan;
	firing->keys = keys;
	firing->callback = callback;
	firing->arg = arg;
	firing->cleanup =
		(MemoryContextCallback){.func = forget_firing, .arg = firing};
	MemoryContextRegisterResetCallback(plan->step_context, &firing->cleanup);
	firing->window_context =
		AllocSetContextCreate(plan->step_context, "streamwin firing",
							  ALLOCSET_DEFAULT_SIZES);
	firing->values = palloc0(natts * sizeof(Datum));
	firing->nulls = palloc0(natts);
	firing->sources = palloc0(plan->ninputs * sizeof(Source));
	if (plan->direct)
		prepare_direct(firing);
	else
		prepare_sources(firing);
	MemoryContextSwitchTo(previous);
	return firing;
}

void
firing_begin(Firing *firing, TimestampTz start, TimestampTz end, bool closed)
{
	firing->values[RESULT_START] = TimestampTzGetDatum(start);
	firing->values[RESULT_END] = TimestampTzGetDatum(end);
	firing->values[RESULT_FIRST_COLUMN + firing->plan->output->natts] =
		BoolGetDatum(closed);
	firing->outer = current;
	current = firing;
}

/* For a keyed window, whose keys are kept apart from its accumulators. */
void
firing_set_key(Firing *firing, const Arena *arena, const char *record)
{
	firing->key_arena = arena;
	firing->key_record = record;
}

/* For a window on a grid: the table of all the records that will be added. */
void
firing_set_table(Firing *firing, const GroupTable *table)
{
	for (int i = 0; i < firing->plan->ninputs; i++)
		firing->sources[i].base.table = table;
}

static void
project_groups(Firing *firing, char *const *records, int n)
{
	ExprContext *context = firing->context;
	TupleTableSlot *slot = context->ecxt_scantuple;

	MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	for (int i = 0; i < n; i++)
	{
		CHECK_FOR_INTERRUPTS();
		finish_group(firing, firing->plan->inputs, records[i], slot->tts_values,
					 slot->tts_isnull);
		if (ExecQual(firing->having, context))
			receive_row(ExecProject(firing->projection), &firing->receiver);
		ResetExprContext(context);
	}
}

static void
collect_groups(Source *source, char *const *records, int n)
{
	int64 count = source->base.nrows;

	if (count + n > source->capacity)
	{
		Size size = 2 * (count + n) * sizeof(char *);

		source->base.rows =
			count == 0 ? palloc(size) : repalloc_huge(source->base.rows, size);
		source->capacity = 2 * (count + n);
	}
	memcpy(source->base.rows + count, records, n * sizeof(char *));
	source->base.nrows += n;
}

/* Only one of a window's records has buffered rows. */
static void
collect_rows(Source *source, const Arena *arena, char *const *records, int n)
{
	for (int i = 0; i < n && source->base.nrows == 0; i++)
		source->base.rows = buffer_rows(source->input->buffer, arena,
										records[i], &source->base.nrows);
}

/*
 * Adds some of the window's records, all from one arena.  They must stay as
 * they are until firing_end().
 */
void
firing_add(Firing *firing, const Arena *arena, char *const *records, int n)
{
	MemoryContext previous = MemoryContextSwitchTo(firing->window_context);
	QueryPlan *plan = firing->plan;

	firing->arena = arena;
	if (plan->direct)
		project_groups(firing, records, n);
	for (int i = 0; !plan->direct && i < plan->ninputs; i++)
	{
		if (plan->inputs[i].buffer == NULL)
			collect_groups(&firing->sources[i], records, n);
		else
			collect_rows(&firing->sources[i], arena, records, n);
	}
	MemoryContextSwitchTo(previous);
}

static bool
outgrew_statement(Firing *firing)
{
	for (int i = 0; i < firing->plan->ninputs; i++)
	{
		if ((double) firing->sources[i].base.nrows >
			firing->sources[i].estimate * REPLAN_FACTOR)
			return true;
	}
	return firing->statement == NULL;
}

static void
set_locally(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
}

/*
 * The inputs have no statistics, without which the planner expects long hash
 * chains, and would sort both sides of a join instead.
 */
static void
plan_statement(Firing *firing)
{
	int guc_level = NewGUCNestLevel();
	MemoryContext previous = MemoryContextSwitchTo(firing->statement_context);
	ListCell *cell;

	MemoryContextReset(firing->statement_context);
	for (int i = 0; i < firing->plan->ninputs; i++)
	{
		Source *source = &firing->sources[i];

		source->estimate = (double) Max(source->base.nrows, MIN_ROW_ESTIMATE);
		foreach(cell, source->input->entries)
			lfirst_node(RangeTblEntry, cell)->enrtuples = source->estimate;
	}
	set_locally("enable_mergejoin", "off");
	firing->statement =
		pg_plan_query(copyObject(firing->plan->query), QUERY_TEXT, 0, NULL);
	firing->statement->jitFlags = 0; /* it would be compiled for every window */
	AtEOXact_GUC(true, guc_level);
	MemoryContextSwitchTo(previous);
}

static bool
needs_more_memory(const Firing *firing)
{
	int64 nrows = 0;

	for (int i = 0; i < firing->plan->ninputs; i++)
		nrows += firing->sources[i].base.nrows;
	return nrows >= LARGE_WINDOW_ROWS && work_mem < LARGE_WINDOW_WORK_MEM_KB;
}

static void
execute(Firing *firing, int flags)
{
	int guc_level = needs_more_memory(firing) ? NewGUCNestLevel() : 0;
	MemoryContext previous = MemoryContextSwitchTo(firing->window_context);
	QueryDesc *query;

	if (guc_level > 0)
		set_locally("work_mem", psprintf("%d", LARGE_WINDOW_WORK_MEM_KB));
	if (outgrew_statement(firing))
		plan_statement(firing);
	query = CreateQueryDesc(firing->statement, QUERY_TEXT, GetActiveSnapshot(),
							InvalidSnapshot, &firing->receiver, NULL,
							firing->environment, 0);
	ExecutorStart(query, flags);
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY))
	{
		ExecutorRun(query, ForwardScanDirection, 0);
		ExecutorFinish(query);
	}
	ExecutorEnd(query);
	FreeQueryDesc(query);
	if (guc_level > 0)
		AtEOXact_GUC(true, guc_level);
	MemoryContextSwitchTo(previous);
}

void
firing_end(Firing *firing)
{
	if (!firing->plan->direct)
		execute(firing, 0);
	for (int i = 0; i < firing->plan->ninputs; i++)
		firing->sources[i].base.nrows = firing->sources[i].capacity = 0;
	MemoryContextReset(firing->window_context);
	current = firing->outer;
}

/* Raises the errors, such as missing privileges, that every firing would. */
void
firing_check(QueryPlan *plan)
{
	Firing *firing = firing_create(plan, NULL, NULL, NULL);

	firing_begin(firing, 0, USECS_PER_SEC, true);
	if (!plan->direct)
		execute(firing, EXEC_FLAG_EXPLAIN_ONLY);
	current = firing->outer;
}
