/*
 * key_filter.c
 *	  Evaluating a reader's conditions on the keys of groups.
 *
 * That happens with the rights of the window's owner, so a condition may call
 * only built-in functions that are leakproof and immutable.  It also keeps the
 * worker waiting, so a filter that takes longer than copying would gives up.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "plan/firing.h"
#include "plan/key_filter.h"

/* A filter may take this long, and a microsecond more for so many groups. */
#define GRACE_USECS 10000
#define GROUPS_PER_USEC 5
#define GROUPS_PER_CHECK 32

struct KeyFilter
{
	ExprContext *context; /* its scan tuple has the keys */
	ExprState *conditions;
	int64 ngroups;
	TimestampTz started;
	bool gave_up;
};

typedef struct KeyFinder
{
	const QueryPlan *plan;
	const AttrNumber *attnums;
} KeyFinder;

static bool
function_may_harm(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId || !get_func_leakproof(function) ||
		   func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

static bool
may_harm(Node *node, void *context)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN;
		case T_Var:
		case T_Const:
		case T_List:
		case T_RelabelType:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_NullTest:
		case T_OpExpr:
		case T_DistinctExpr:
		case T_ScalarArrayOpExpr:
		case T_ArrayExpr:
		case T_FuncExpr:
			return check_functions_in_node(node, function_may_harm, NULL) ||
				   expression_tree_walker(node, may_harm, NULL);
		default:
			return true;
	}
}

bool
key_filter_is_harmless(Node *condition)
{
	return !may_harm(condition, NULL);
}

/* Keys that are equal without being identical could be told apart. */
static int
key_in_column(const KeyFinder *finder, AttrNumber attnum)
{
	const QueryPlan *plan = finder->plan;

	for (int k = 0; k < plan->nkeys; k++)
	{
		if (plan->key_outputs[k] >= 0 &&
			plan->keys[k].match != MATCH_FUNCTION &&
			finder->attnums[RESULT_FIRST_COLUMN + plan->key_outputs[k]] ==
				attnum)
			return k;
	}
	return -1;
}

/* Makes the Vars stand for keys.  Returns true at one that cannot. */
static bool
renumber_vars(Node *node, KeyFinder *finder)
{
	Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_walker(node, renumber_vars, finder);
	var->varattno = (AttrNumber) (key_in_column(finder, var->varattno) + 1);
	return var->varattno == InvalidAttrNumber;
}

static TupleDesc
keys_desc(const QueryPlan *plan)
{
	TupleDesc desc = CreateTemplateTupleDesc(plan->nkeys);

	for (int k = 0; k < plan->nkeys; k++)
		TupleDescInitEntry(desc, (AttrNumber) (k + 1), NULL,
						   plan->key_outputs[k] < 0 ?
							   plan->keys[k].value.type :
							   TupleDescAttr(plan->output, plan->key_outputs[k])
								   ->atttypid,
						   -1, 0);
	return desc;
}

/*
 * NULL if none of the conditions, which must be harmless, is on keys alone.
 * attnums has the number by which they know each column of a result row.
 */
KeyFilter *
key_filter_create(const QueryPlan *plan, const AttrNumber *attnums,
				  List *conditions, ParamListInfo params)
{
	KeyFinder finder = {plan, attnums};
	List *usable = NIL;
	KeyFilter *filter;
	ListCell *cell;

	foreach(cell, plan->direct && plan->nkeys > 0 ? conditions : NIL)
	{
		Node *condition = copyObject((Node *) lfirst(cell));

		if (!renumber_vars(condition, &finder))
			usable = lappend(usable, condition);
	}
	if (usable == NIL)
		return NULL;

	filter = palloc0(sizeof(KeyFilter));
	filter->conditions = ExecInitQual(usable, NULL);
	filter->context = CreateStandaloneExprContext();
	filter->context->ecxt_param_list_info = params;
	filter->context->ecxt_scantuple =
		ExecStoreAllNullTuple(MakeSingleTupleTableSlot(keys_desc(plan),
													   &TTSOpsVirtual));
	return filter;
}

static void
check_time(KeyFilter *filter)
{
	TimestampTz now = GetCurrentTimestamp();

	CHECK_FOR_INTERRUPTS();
	if (filter->ngroups == 0)
		filter->started = now;
	filter->gave_up =
		now - filter->started > GRACE_USECS + filter->ngroups / GROUPS_PER_USEC;
}

/* If so, what it has let pass is of no use. */
bool
key_filter_gave_up(const KeyFilter *filter)
{
	return filter->gave_up;
}

bool
key_filter_passes(KeyFilter *filter, const Arena *arena,
				  const GroupLayout *layout, const char *record)
{
	ExprContext *context = filter->context;
	TupleTableSlot *slot = context->ecxt_scantuple;
	MemoryContext previous;

	if (filter->gave_up)
		return false;
	if (filter->ngroups % GROUPS_PER_CHECK == 0)
		check_time(filter);
	filter->ngroups++;

	previous = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	for (int k = 0; k < layout->nkeys; k++)
		slot->tts_values[k] =
			group_key(arena, &layout->keys[k], record, &slot->tts_isnull[k]);
	MemoryContextSwitchTo(previous);
	return ExecQualAndReset(filter->conditions, context);
}
