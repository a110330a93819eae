/*
 * scan.c
 *	  The custom scan over a RowSource.
 *
 * To the parser and planner a source is a named tuplestore, like a trigger's
 * transition table.  Only its path is replaced, which saves copying a window's
 * state into a real tuplestore at every firing.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/extensible.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"

#include "plan/scan.h"

#define NAME_PREFIX "streamwin input "

typedef struct SourceScanState
{
	CustomScanState base;
	RowSource *source;
	int64 next;
	Datum *values;
	bool *nulls;
} SourceScanState;

static set_rel_pathlist_hook_type previous_pathlist_hook;

char *
row_source_name(int input)
{
	return psprintf(NAME_PREFIX "%d", input);
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	SourceScanState *state = (SourceScanState *) node;
	char *name =
		strVal(linitial(((CustomScan *) node->ss.ps.plan)->custom_private));

	state->source = get_ENR(estate->es_queryEnv, name)->reldata;
	state->values = palloc0(state->source->natts * sizeof(Datum));
	state->nulls =
		memset(palloc(state->source->natts), true, state->source->natts);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	SourceScanState *state = (SourceScanState *) node;
	TupleTableSlot *slot = ExecClearTuple(node->ss_ScanTupleSlot);
	MemoryContext previous;
	ListCell *cell;

	if (state->next == state->source->nrows)
		return slot;

	previous =
		MemoryContextSwitchTo(node->ps.ps_ExprContext->ecxt_per_tuple_memory);
	state->source->fetch(state->source, state->next++, state->values,
						 state->nulls);
	foreach(cell, ((CustomScan *) node->ps.plan)->custom_scan_tlist)
	{
		AttrNumber attnum =
			((Var *) ((TargetEntry *) lfirst(cell))->expr)->varattno;
		int i = foreach_current_index(cell);

		slot->tts_isnull[i] = attnum > 0 && state->nulls[attnum - 1];
		slot->tts_values[i] =
			attnum > 0 ?
				state->values[attnum - 1] :
				HeapTupleGetDatum(heap_form_tuple(state->source->desc,
												  state->values, state->nulls));
	}
	MemoryContextSwitchTo(previous);
	return ExecStoreVirtualTuple(slot);
}

/* Rechecks happen only under row locks, which window queries cannot take. */
static TupleTableSlot *
execute_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, NULL);
}

static void
end_scan(CustomScanState *node)
{
	ExecClearTuple(node->ss.ss_ScanTupleSlot);
}

static void
restart_scan(CustomScanState *node)
{
	((SourceScanState *) node)->next = 0;
}

static Node *
create_state(CustomScan *scan)
{
	static const CustomExecMethods methods = {
		.CustomName = "streamwin",
		.BeginCustomScan = begin_scan,
		.ExecCustomScan = execute_scan,
		.EndCustomScan = end_scan,
		.ReScanCustomScan = restart_scan,
	};
	SourceScanState *state = palloc0(sizeof(SourceScanState));

	NodeSetTag(state, T_CustomScanState);
	state->base.methods = &methods;
	return (Node *) state;
}

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
			List *clauses, List *children)
{
	static const CustomScanMethods methods = {"streamwin", create_state};
	CustomScan *scan = makeNode(CustomScan);
	List *conditions = extract_actual_clauses(clauses, false);
	ListCell *cell;

	scan->scan.plan.targetlist = targets;
	scan->scan.plan.qual = conditions;
	scan->flags = path->flags;
	scan->methods = &methods;
	scan->custom_private =
		list_make1(makeString(planner_rt_fetch(rel->relid, root)->enrname));
	foreach(cell, pull_var_clause((Node *) list_make2(path->custom_private,
													  conditions),
								  PVC_RECURSE_PLACEHOLDERS))
	{
		if (lfirst_node(Var, cell)->varno == (int) rel->relid)
			scan->custom_scan_tlist =
				add_to_flat_tlist(scan->custom_scan_tlist,
								  list_make1(lfirst(cell)));
	}
	return &scan->scan.plan;
}

/* A transition table, whatever its name, has the OID of its trigger's table. */
static void
replace_path(PlannerInfo *root, RelOptInfo *rel, Index rtindex,
			 RangeTblEntry *entry)
{
	static const CustomPathMethods methods = {"streamwin", create_plan};
	CustomPath *path;

	if (previous_pathlist_hook != NULL)
		previous_pathlist_hook(root, rel, rtindex, entry);
	if (entry->rtekind != RTE_NAMEDTUPLESTORE || OidIsValid(entry->relid) ||
		strncmp(entry->enrname, NAME_PREFIX, strlen(NAME_PREFIX)) != 0 ||
		IS_DUMMY_REL(rel))
		return;

	path = makeNode(CustomPath);
	path->path = *(Path *) linitial(rel->pathlist);
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = list_copy(rel->reltarget->exprs);
	path->methods = &methods;
	rel->pathlist = list_make1(path);
}

void
row_source_init(void)
{
	previous_pathlist_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = replace_path;
}
