/*
 * buffered.c
 *	  Planning a query to run over buffered rows.
 *
 * A row on which the query raises would make every firing of its window fail.
 * So the expressions that the query is sure to evaluate on a single row are
 * also evaluated on arrival, as "probes", where such a row can be set aside.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "plan/reference.h"

typedef struct Prober
{
	Program *program;
	const Reference *reference;
	List *guards; /* the probe is evaluated only where all of these hold */
	bool certain; /* is the node being visited sure to be evaluated? */
} Prober;

static bool
probe_walker(Node *node, Prober *prober)
{
	Prober inner = *prober;
	Expr *lowered;

	if (node == NULL || IsA(node, SubLink))
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry))
		return expression_tree_walker(node, probe_walker, prober);

	if (IsA(node, Aggref))
	{
		Aggref *aggref = (Aggref *) node;

		inner.certain = true;
		probe_walker((Node *) aggref->aggfilter, &inner);
		if (aggref->aggfilter != NULL)
		{
			lowered =
				reference_lower(prober->reference, (Node *) aggref->aggfilter);
			if (lowered == NULL)
				return false;
			inner.guards = lappend(list_copy(inner.guards), lowered);
		}
		return probe_walker((Node *) aggref->args, &inner);
	}

	lowered = prober->certain ? reference_lower(prober->reference, node) : NULL;
	if (lowered == NULL)
	{
		if (IsA(node, CaseExpr) || IsA(node, CoalesceExpr) ||
			IsA(node, BoolExpr) || IsA(node, WindowFunc) ||
			IsA(node, ArrayCoerceExpr))
			inner.certain = false;
		return expression_tree_walker(node, probe_walker, &inner);
	}
	if (!IsA(lowered, Var) && contain_var_clause((Node *) lowered))
		program_term(prober->program,
					 guarded_expression(prober->guards, lowered));
	return false;
}

static void
probe_joins(Node *tree, Prober *prober)
{
	ListCell *cell;

	if (IsA(tree, FromExpr))
	{
		foreach(cell, ((FromExpr *) tree)->fromlist)
			probe_joins(lfirst(cell), prober);
	}
	else if (IsA(tree, JoinExpr))
	{
		probe_joins(((JoinExpr *) tree)->larg, prober);
		probe_joins(((JoinExpr *) tree)->rarg, prober);
		probe_walker((Node *)
						 make_ands_implicit((Expr *) ((JoinExpr *) tree)->quals),
					 prober);
	}
}

static void
add_probes(Program *program, const Reference *reference, List *guards)
{
	Query *query = reference_top(reference)->query;
	Prober prober = {program, reference, guards, true};

	probe_joins((Node *) query->jointree, &prober);
	probe_walker((Node *) reference->residue, &prober);

	/* Setting aside a row that an anti-join hides would show its partner. */
	if (reference->nullable && reference->residue != NIL)
		return;
	if (query_aggregates(query))
	{
		probe_walker((Node *) get_sortgrouplist_exprs(query->groupClause,
													  query->targetList),
					 &prober);
		prober.certain = false;
	}
	probe_walker((Node *) query->targetList, &prober);
	probe_walker(query->havingQual, &prober);
}

/* With one reference, its filters move from the query to arrival. */
static void
filter_one(Program *program, const Reference *reference)
{
	ListCell *cell;

	program->filters = reference->filters;
	foreach(cell, reference->sites)
		*(Node **) lfirst(cell) = makeBoolConst(true, false);
	add_probes(program, reference, NIL);
}

/* With several, a row counts if any of them wants it. */
static void
filter_several(Program *program, List *references)
{
	List *alternatives = NIL;
	ListCell *cell;

	foreach(cell, references)
	{
		Reference *reference = lfirst(cell);
		List *filters = reference->filters;

		if (contain_volatile_functions((Node *) filters))
			filters = NIL; /* it would be applied twice */
		else
			add_probes(program, reference, filters);
		if (filters != NIL)
			program_term(program, make_ands_explicit(filters));
		alternatives = lappend(alternatives, make_ands_explicit(filters));
	}
	program->filters = list_make1(make_orclause(alternatives));
}

static void
add_buffer(QueryPlan *plan, int index, const Bitmapset *columns)
{
	PlanInput *input = &plan->inputs[index];
	Accum *buffer = palloc0(sizeof(Accum));
	ListCell *cell;

	buffer->methods = &row_buffer;
	buffer->input = index;
	buffer->filter = NO_TERM;
	foreach(cell, input->stream->columns)
	{
		StreamColumn *column = lfirst(cell);
		Var *var = makeVar(1, column->attnum, column->type, column->typmod,
						   column->collation, 0);

		if (!bms_is_member(column->attnum, columns))
			continue;
		buffer->args = lappend_int(buffer->args,
								   program_term(input->program, (Expr *) var));
		row_type_add(&buffer->arg_types, column->type);
		input->buffered = lappend_int(input->buffered, column->attnum);
	}
	buffer->args = lappend_int(buffer->args, TERM_SEQUENCE);
	input->buffer = buffer;
	plan->accums = lappend(plan->accums, buffer);
}

void
plan_buffered(QueryPlan *plan, List *references)
{
	for (int i = 0; i < plan->ninputs; i++)
	{
		PlanInput *input = &plan->inputs[i];
		List *own = NIL;
		ListCell *cell;

		foreach(cell, references)
		{
			if (((Reference *) lfirst(cell))->input == i)
				own = lappend(own, lfirst(cell));
		}
		if (list_length(own) == 1)
			filter_one(input->program, linitial(own));
		else if (own != NIL)
			filter_several(input->program, own);

		add_buffer(plan, i, input->columns);
		foreach(cell, own)
			plan_replace_stream(plan, lfirst(cell));
	}
}
