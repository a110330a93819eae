/*
 * condition.c
 *	  Planning the condition of a stream's INSERT trigger only once.
 *
 * The executor parses and plans a trigger's condition in every statement, which
 * costs a one-row INSERT as much as capturing its row.  It does not if the
 * condition is already in place when the first row comes.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "rewrite/rewriteManip.h"
#include "utils/rel.h"

#include "capture/capture.h"

static ExecutorStart_hook_type previous_start_hook;

/* Does nothing for a trigger of the user's. */
static void
plan_condition(CapturedStream *stream, const Trigger *trigger)
{
	Node *condition = stringToNode(trigger->tgqual);
	MemoryContext previous;

	if (!IsA(condition, FuncExpr) ||
		((FuncExpr *) condition)->funcid !=
			catalog_function("capture", 2, (Oid[]){OIDOID, ANYELEMENTOID}))
		return;
	ChangeVarNodes(condition, PRS2_NEW_VARNO, OUTER_VAR, 0);
	condition = (Node *) expression_planner((Expr *) condition);
	previous = MemoryContextSwitchTo(stream->context);
	stream->condition = list_make1(copyObject(condition));
	stream->trigger = trigger->tgoid;
	MemoryContextSwitchTo(previous);
}

static void
supply_condition(ResultRelInfo *info)
{
	TriggerDesc *triggers = info->ri_TrigDesc;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		CapturedStream *stream;

		if (trigger->tgqual == NULL || trigger->tgisclone ||
			!TRIGGER_FOR_INSERT(trigger->tgtype))
			continue;
		stream =
			captured_stream_if_cached(RelationGetRelid(info->ri_RelationDesc));
		if (stream != NULL && stream->condition == NIL)
			plan_condition(stream, trigger);
		if (stream != NULL && stream->trigger == trigger->tgoid)
			info->ri_TrigWhenExprs[i] = ExecInitQual(stream->condition, NULL);
	}
}

static void
start_executor(QueryDesc *query, int flags)
{
	MemoryContext previous;
	ListCell *cell;

	if (previous_start_hook != NULL)
		previous_start_hook(query, flags);
	else
		standard_ExecutorStart(query, flags);
	if (query->operation != CMD_INSERT)
		return;

	previous = MemoryContextSwitchTo(query->estate->es_query_cxt);
	foreach(cell, query->estate->es_opened_result_relations)
		supply_condition(lfirst(cell));
	MemoryContextSwitchTo(previous);
}

void
capture_condition_init(void)
{
	previous_start_hook = ExecutorStart_hook;
	ExecutorStart_hook = start_executor;
}
