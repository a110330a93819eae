/*
 * explain.c
 *	  Describing a plan to its user.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "plan/plan.h"

static char *
deparse(const PlanInput *input, void *expression)
{
	return deparse_expression(expression,
							  deparse_context_for(input->stream->name,
												  input->stream->relid),
							  false, false);
}

static char *
deparse_terms(const PlanInput *input, List *terms)
{
	List *expressions = NIL;
	ListCell *cell;

	foreach(cell, terms)
	{
		if (lfirst_int(cell) >= NUM_FIXED_TERMS)
			expressions = lappend(expressions,
								  list_nth(input->program->terms,
										   lfirst_int(cell) - NUM_FIXED_TERMS));
	}
	return deparse(input, expressions);
}

static void
explain_accum(StringInfo out, const PlanInput *input, const Accum *accum)
{
	if (accum->methods == &partial_aggregate)
		appendStringInfo(out, "\n  Partial aggregate: %s",
						 get_func_name(accum->function));
	else
		appendStringInfo(out, "\n  Kernel: %s",
						 accum->methods == &fold_kernel ?
							 get_func_name(accum->function) :
							 accum->methods->name);
	if (accum->args != NIL)
		appendStringInfo(out, " of %s", deparse_terms(input, accum->args));
	if (accum->filter != NO_TERM)
		appendStringInfo(out, " where %s",
						 deparse_terms(input, list_make1_int(accum->filter)));
}

static void
explain_input(StringInfo out, const QueryPlan *plan, const PlanInput *input)
{
	ListCell *cell;

	appendStringInfo(out, "\nStream %s:", input->stream->name);
	if (input->program->filters != NIL)
		appendStringInfo(out, "\n  Filter on arrival: %s",
						 deparse(input, input->program->filters));
	if (input->keys != NIL &&
		(input->buffer == NULL || plan->why_buffered != NULL))
		appendStringInfo(out, "\n  Key: %s", deparse_terms(input, input->keys));
	if (input->buffer != NULL)
		appendStringInfo(out, "\n  Columns kept: %s",
						 deparse_terms(input, input->buffer->args));
	foreach(cell, input->accums)
		explain_accum(out, input, lfirst(cell));
	if (input->program->needs_executor)
		appendStringInfoString(
			out,
			"\n  Expressions are evaluated row by row, which is slower than plain columns.");
}

static const char *
strategy(const QueryPlan *plan)
{
	ListCell *cell;

	if (plan->why_buffered != NULL)
		return psprintf("buffered, because %s", plan->why_buffered);
	if (!plan->incremental)
		return "kernel and buffer, because only one stream can be aggregated on arrival";
	foreach(cell, plan->accums)
	{
		if (((Accum *) lfirst(cell))->methods == &partial_aggregate)
			return "partial aggregate, because an aggregate runs through its own functions";
	}
	return "kernel";
}

char *
plan_explain(const QueryPlan *plan)
{
	StringInfo out = makeStringInfo();

	appendStringInfo(out, "Strategy: %s", strategy(plan));
	for (int i = 0; i < plan->ninputs; i++)
		explain_input(out, plan, &plan->inputs[i]);

	appendStringInfo(out, "\nOn firing: %s",
					 plan->direct ?
						 "each group becomes a result row." :
					 plan->why_buffered == NULL ?
						 "the rest of the query runs over the groups." :
						 "the query runs over the window's rows.");
	if (!plan->repeatable)
		appendStringInfoString(
			out,
			"\nState is checkpointed at every step, because replay could give other values.  Mark functions IMMUTABLE where they are.");
	return out->data;
}
