/*
 * live.c
 *	  The open windows of a live view.
 *
 * A reader who asks for a few keys should not pay for all.  So the planner is
 * made to pass the conditions on open_rows() as a second argument, which SQL
 * cannot supply.  The conditions also stay in the plan, so this only saves work.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/paths.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "api/api.h"
#include "engine/engine.h"
#include "sink/sink.h"

typedef struct LiveOutput
{
	Output output;
	ReturnSetInfo *result;
	int natts;
	AttrNumber *attnums;
	Datum *values;
	bool *nulls;
} LiveOutput;

static set_rel_pathlist_hook_type previous_pathlist_hook;

SQL_FUNCTION(streamwin_open_rows);

static void
add_live_row(void *arg, Datum *values, bool *nulls)
{
	LiveOutput *live = arg;

	for (int i = 0; i < live->natts; i++)
	{
		live->values[live->attnums[i] - 1] = values[i];
		live->nulls[live->attnums[i] - 1] = nulls[i];
	}
	tuplestore_putvalues(live->result->setResult, live->result->setDesc,
						 live->values, live->nulls);
}

static LiveOutput
open_output(const Window *window, ReturnSetInfo *result)
{
	Relation query = relation_open(window->query, AccessShareLock);
	TupleDesc desc = result_row_desc(RelationGetDescr(query));
	int natts = result->setDesc->natts;

	relation_close(query, NoLock);
	return (LiveOutput){{add_live_row},
						result,
						desc->natts,
						table_match_columns(window->live, desc),
						palloc0(natts * sizeof(Datum)),
						memset(palloc(natts), true, natts)};
}

static void
check_column_list(const Window *window, TupleDesc desc)
{
	Relation live = relation_open(window->live, AccessShareLock);
	bool matches = RelationGetNumberOfAttributes(live) == desc->natts;

	for (int i = 0; matches && i < desc->natts; i++)
		matches = TupleDescAttr(desc, i)->atttypid ==
				  TupleDescAttr(RelationGetDescr(live), i)->atttypid;
	if (!matches)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("open_rows() must be given the columns of \"%s\"",
					   RelationGetRelationName(live)),
				errhint("Read that view instead."));
	relation_close(live, NoLock);
}

/*
 * The live view's half that is not stored.  It returns records, because a view
 * that used the result table's row type would forbid adding a column to that.
 */
Datum
streamwin_open_rows(PG_FUNCTION_ARGS)
{
	Window *window = api_window_to_read(PG_GETARG_OID(0));
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List *conditions = PG_NARGS() > 1 ?
						   stringToNode(text_to_cstring(PG_GETARG_TEXT_PP(1))) :
						   NIL;
	LiveOutput live;
	Identity saved;
	ListCell *cell;

	api_require_select(window->live);
	InitMaterializedSRF(fcinfo, 0);
	check_column_list(window, result->setDesc);
	if (RecoveryInProgress())
		return 0;

	live = open_output(window, result);
	identity_assume(window, &saved);
	foreach(cell, catalog_rows(WINDOW_PROGRESS, GetActiveSnapshot(), window->id))
	{
		Engine *engine =
			engine_snapshot_keys(lfirst(cell), live.attnums, conditions,
								 result->econtext->ecxt_param_list_info);

		engine_begin(engine, &live.output);
		engine->windower->methods->emit_open(engine->windower, DT_NOEND);
		MemoryContextDelete(engine->context);
	}
	identity_restore(&saved);
	return 0;
}

/* The call of open_rows() that is all of this entry, or NULL. */
static FuncExpr *
open_rows_call(const RangeTblEntry *entry)
{
	RangeTblFunction *function;
	FuncExpr *call;

	if (entry->rtekind != RTE_FUNCTION || list_length(entry->functions) != 1)
		return NULL;
	function = linitial(entry->functions);
	call = (FuncExpr *) function->funcexpr;
	if (function->funccolnames == NIL || !IsA(call, FuncExpr) ||
		list_length(call->args) != 1 || !catalog_exists() ||
		call->funcid != catalog_function("open_rows", 1, &(Oid){REGCLASSOID}))
		return NULL;
	return call;
}

static void
pass_conditions(PlannerInfo *root, RelOptInfo *rel, Index rtindex,
				RangeTblEntry *entry)
{
	List *conditions = NIL;
	FuncExpr *call;
	ListCell *cell;

	if (previous_pathlist_hook != NULL)
		previous_pathlist_hook(root, rel, rtindex, entry);
	if (entry->funcordinality || open_rows_call(entry) == NULL)
		return;

	foreach(cell, rel->baserestrictinfo)
	{
		Node *condition = (Node *) lfirst_node(RestrictInfo, cell)->clause;

		if (key_filter_is_harmless(condition))
			conditions = lappend(conditions, condition);
	}
	if (conditions == NIL)
		return;
	entry->functions = copyObject(entry->functions);
	call = open_rows_call(entry);
	call->args =
		lappend(call->args,
				makeConst(TEXTOID, -1, InvalidOid, -1,
						  CStringGetTextDatum(nodeToString(conditions)), false,
						  false));
}

void
live_init(void)
{
	previous_pathlist_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = pass_conditions;
}
