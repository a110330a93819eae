/*
 * scan.c
 *	  The custom scan over a RowSource.
 *
 * To the parser and planner a source is a named tuplestore, like a trigger's
 * transition table.  Only its path is replaced, which saves copying a window's
 * state into a real tuplestore at every firing.
 *
 * Groups are in a hash table already.  A join on all of their keys is offered a
 * second path that looks them up there, as an index scan would.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "catalog/pg_opfamily.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/extensible.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "plan/scan.h"

/* The planner sees no more of a source than its name, which ends in its number
 * of keys. */
#define NAME_PREFIX "streamwin input "

typedef struct SourceScanState
{
	CustomScanState base;
	RowSource *source;
	int64 next;
	Datum *values;
	bool *nulls;
	AttrNumber *attnums; /* of the scan tuple's columns; 0 is the whole row */

	/* Only in a lookup. */
	List *wanted;	/* an ExprState per key */
	int16 *lengths; /* of their types */
	Vector *keys;
} SourceScanState;

static set_rel_pathlist_hook_type previous_pathlist_hook;

char *
row_source_name(int input, int nkeys)
{
	return psprintf(NAME_PREFIX "%d %d", input, nkeys);
}

static void
begin_lookup(SourceScanState *state, List *wanted)
{
	ListCell *cell;

	state->wanted = ExecInitExprList(wanted, &state->base.ss.ps);
	state->lengths = palloc(list_length(wanted) * sizeof(int16));
	state->keys = palloc(list_length(wanted) * sizeof(Vector));
	foreach(cell, wanted)
	{
		int k = foreach_current_index(cell);

		state->lengths[k] = get_typlen(exprType(lfirst(cell)));
		state->keys[k] = (Vector){palloc(sizeof(Datum))};
	}
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	SourceScanState *state = (SourceScanState *) node;
	CustomScan *scan = (CustomScan *) node->ss.ps.plan;
	char *name = strVal(linitial(scan->custom_private));
	ListCell *cell;

	state->source = get_ENR(estate->es_queryEnv, name)->reldata;
	state->values = palloc0(state->source->natts * sizeof(Datum));
	state->nulls =
		memset(palloc(state->source->natts), true, state->source->natts);
	state->attnums =
		palloc(list_length(scan->custom_scan_tlist) * sizeof(AttrNumber));
	foreach(cell, scan->custom_scan_tlist)
		state->attnums[foreach_current_index(cell)] =
			((Var *) lfirst_node(TargetEntry, cell)->expr)->varattno;
	begin_lookup(state, scan->custom_exprs);
}

static const char *
look_up(SourceScanState *state)
{
	const GroupTable *table = state->source->table;
	ListCell *cell;

	foreach(cell, state->wanted)
	{
		int k = foreach_current_index(cell);
		ValueType *type = &table->layout->keys[k].type->value;
		bool isnull;
		Datum value = ExecEvalExpr(lfirst(cell),
								   state->base.ss.ps.ps_ExprContext, &isnull);

		if (isnull)
			return NULL;
		state->keys[k].values[0] = type->byval ?
									   sign_extend(value, state->lengths[k]) :
									   value_to_stored(type, value);
	}
	return group_find(table, state->keys);
}

static const char *
next_source_row(SourceScanState *state)
{
	if (state->next >= state->source->nrows)
		return NULL;
	if (state->wanted == NIL)
		return state->source->rows[state->next++];
	state->next = state->source->nrows;
	return look_up(state);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	SourceScanState *state = (SourceScanState *) node;
	TupleTableSlot *slot = ExecClearTuple(node->ss_ScanTupleSlot);
	MemoryContext previous =
		MemoryContextSwitchTo(node->ps.ps_ExprContext->ecxt_per_tuple_memory);
	const char *row = next_source_row(state);

	if (row == NULL)
	{
		MemoryContextSwitchTo(previous);
		return slot;
	}

	state->source->fetch(state->source, row, state->values, state->nulls);
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		AttrNumber attnum = state->attnums[i];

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
	SourceScanState *state = (SourceScanState *) node;

	if (state->next >= state->source->nrows)
		return NULL;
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
	List *conditions =
		extract_actual_clauses(list_difference_ptr(clauses,
												   lthird(path->custom_private)),
							   false);
	ListCell *cell;

	scan->scan.plan.targetlist = targets;
	scan->scan.plan.qual = conditions;
	scan->flags = path->flags;
	scan->methods = &methods;
	scan->custom_exprs = lsecond(path->custom_private);
	scan->custom_private =
		list_make1(makeString(planner_rt_fetch(rel->relid, root)->enrname));
	foreach(cell,
			pull_var_clause((Node *) list_make2(linitial(path->custom_private),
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

/* With wanted, it looks up the group with these keys, which meets the
 * conditions. */
static Path *
create_path(const Path *like, List *wanted, List *conditions)
{
	static const CustomPathMethods methods = {"streamwin", create_plan};
	CustomPath *path = makeNode(CustomPath);

	path->path = *like;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = list_make3(list_copy(like->parent->reltarget->exprs),
									  wanted, conditions);
	path->methods = &methods;
	return &path->path;
}

/* Does the operator hold just where the hash table would find the key? */
static bool
is_key_equality(const OpExpr *op, const Var *key)
{
	KeyType type;

	if (op->inputcollid != key->varcollid || !key_type_supported(key->vartype))
		return false;
	key_type_init(&type, key->vartype, key->varcollid);
	return type.match != MATCH_FUNCTION &&
		   (op->opno ==
				lookup_type_cache(type.value.type, TYPECACHE_EQ_OPR)->eq_opr ||
			get_op_opfamily_strategy(op->opno, INTEGER_BTREE_FAM_OID) ==
				BTEqualStrategyNumber);
}

/* What one of the conditions, which is added to *used, says that a key equals. */
static Expr *
wanted_key(const RelOptInfo *rel, List *conditions, int attnum, List **used)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		RestrictInfo *condition = lfirst(cell);
		OpExpr *op = (OpExpr *) condition->clause;
		bool ours_first = bms_overlap(condition->left_relids, rel->relids);
		Var *key;

		if (!condition->can_join)
			continue;
		key = list_nth(op->args, ours_first ? 0 : 1);
		while (IsA(key, RelabelType))
			key = (Var *) ((RelabelType *) key)->arg;
		if (IsA(key, Var) && key->varno == (int) rel->relid &&
			key->varattno == attnum && is_key_equality(op, key))
		{
			*used = lappend(*used, condition);
			return list_nth(op->args, ours_first ? 1 : 0);
		}
	}
	return NULL;
}

static void
add_lookup_path(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, int nkeys)
{
	ParamPathInfo *params = get_baserel_parampathinfo(root, rel, outer->relids);
	List *wanted = NIL;
	List *used = NIL;
	Path *path;

	for (int k = 0; k < nkeys; k++)
		wanted =
			lappend(wanted, wanted_key(rel, params->ppi_clauses, k + 1, &used));
	if (list_member_ptr(wanted, NULL))
		return;

	path = create_path(linitial(rel->pathlist), wanted, used);
	path->param_info = params;
	path->rows = 1;
	path->startup_cost = 0;
	path->total_cost = nkeys * cpu_operator_cost;
	rel->pathlist = lappend(rel->pathlist, path);
}

/* A transition table, whatever its name, has the OID of its trigger's table. */
static void
replace_paths(PlannerInfo *root, RelOptInfo *rel, Index rtindex,
			  RangeTblEntry *entry)
{
	int nkeys;

	if (previous_pathlist_hook != NULL)
		previous_pathlist_hook(root, rel, rtindex, entry);
	if (entry->rtekind != RTE_NAMEDTUPLESTORE || OidIsValid(entry->relid) ||
		strncmp(entry->enrname, NAME_PREFIX, strlen(NAME_PREFIX)) != 0 ||
		IS_DUMMY_REL(rel))
		return;

	rel->pathlist = list_make1(create_path(linitial(rel->pathlist), NIL, NIL));
	nkeys = pg_strtoint32(strrchr(entry->enrname, ' ') + 1);
	if (nkeys == 0 || rel->reloptkind != RELOPT_BASEREL ||
		rel->lateral_relids != NULL)
		return;
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		RelOptInfo *outer = root->simple_rel_array[i];

		if (outer != NULL && outer != rel && outer->reloptkind == RELOPT_BASEREL)
			add_lookup_path(root, rel, outer, nkeys);
	}
}

void
row_source_init(void)
{
	previous_pathlist_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = replace_paths;
}
