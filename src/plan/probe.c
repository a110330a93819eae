/*
 * probe.c
 *	  Finding out on arrival whether a buffered row would make the query raise.
 *
 * Such a row would fail every firing of its window.  So the expressions that
 * the query is going to evaluate on single rows are also evaluated on arrival,
 * as "probes", where the row can be set aside.
 *
 * A probe is guarded by the conditions on that row alone.  Others, such as a
 * join's, may yet keep the query from evaluating the expression.  Setting aside
 * a row that they would have dropped changes no result, unless it counts
 * elsewhere in the query or its absence does; then there is no probe.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/reference.h"

typedef struct Prober
{
	Program *program;
	const Reference *reference;
	List *guards; /* the probe is evaluated only where all of these hold */
	bool certain; /* is the node being visited sure to be evaluated? */
} Prober;

static bool probe_walker(Node *node, Prober *prober);

static void
add_probe(const Prober *prober, Expr *lowered)
{
	if (expression_can_raise(lowered))
		program_term(prober->program,
					 guarded_expression(prober->guards, lowered));
}

/* Probes a call that may return a set.  Returns false if it cannot. */
static bool
probe_call(Prober *prober, const RangeTblFunction *function)
{
	RangeTblFunction *lowered = copyObject((RangeTblFunction *) function);
	FuncExpr *call = (FuncExpr *) lowered->funcexpr;

	if (!IsA(call, FuncExpr) || contain_volatile_functions((Node *) call))
		return false;
	call->args =
		(List *) reference_lower(prober->reference, (Node *) call->args);
	if (!contain_var_clause((Node *) call->args))
		return false;
	program_call(prober->program, prober->guards, lowered);
	return true;
}

static void
probe_aggregate(Prober prober, Expr *filter, List *args)
{
	prober.certain = true;
	if (filter != NULL)
	{
		probe_walker((Node *) filter, &prober);
		filter = reference_lower(prober.reference, (Node *) filter);
		if (filter == NULL)
			return;
		prober.guards = lappend(list_copy(prober.guards), filter);
	}
	probe_walker((Node *) args, &prober);
}

static bool
probe_walker(Node *node, Prober *prober)
{
	Prober inner = *prober;
	Expr *lowered;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_List:
		case T_TargetEntry:
			return expression_tree_walker(node, probe_walker, prober);
		case T_SubLink:
			return probe_walker(((SubLink *) node)->testexpr, prober);
		case T_Aggref:
			probe_aggregate(inner, ((Aggref *) node)->aggfilter,
							((Aggref *) node)->args);
			return false;
		case T_WindowFunc:
			if (((WindowFunc *) node)->winagg && prober->certain)
			{
				probe_aggregate(inner, ((WindowFunc *) node)->aggfilter,
								((WindowFunc *) node)->args);
				return false;
			}
			break;
		case T_FuncExpr:
			if (((FuncExpr *) node)->funcretset && prober->certain &&
				probe_call(prober,
						   &(RangeTblFunction){T_RangeTblFunction, node}))
				return false;
			break;
		case T_CaseExpr:
		case T_CoalesceExpr:
		case T_BoolExpr:
		case T_ArrayCoerceExpr:
			inner.certain = false;
			break;
		default:
			break;
	}

	lowered = prober->certain ? reference_lower(prober->reference, node) : NULL;
	if (lowered == NULL)
		return expression_tree_walker(node, probe_walker, &inner);
	add_probe(prober, lowered);
	return false;
}

/* Probes lowered conditions in turn, and makes each guard what follows. */
static void
probe_filters(Prober *prober, List *filters)
{
	ListCell *cell;

	foreach(cell, filters)
	{
		if (list_member(prober->program->filters, lfirst(cell)) ||
			list_member(prober->guards, lfirst(cell)))
			continue;
		add_probe(prober, lfirst(cell));
		prober->guards = lappend(list_copy(prober->guards), lfirst(cell));
	}
}

/*
 * Those on the row alone guard the others, except equalities, whose sides a
 * hash join evaluates first.
 */
static void
probe_conditions(Prober prober, List *conditions)
{
	Prober unguarded = prober;
	List *others = NIL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		Expr *lowered = reference_lower(prober.reference, lfirst(cell));

		if (lowered == NULL && is_hashable_equality(lfirst(cell)))
			probe_walker(lfirst(cell), &unguarded);
		else if (lowered == NULL)
			others = lappend(others, lfirst(cell));
		else
			probe_filters(&prober, list_make1(lowered));
	}
	probe_walker((Node *) others, &prober);
}

static void
probe_from_clause(Prober *prober, const Query *query)
{
	ListCell *cell;
	ListCell *function;

	foreach(cell, jointree_conditions((Node *) query->jointree))
		probe_conditions(*prober, lfirst(cell));
	foreach(cell, query->rtable)
	{
		foreach(function, lfirst_node(RangeTblEntry, cell)->functions)
		{
			if (!probe_call(prober, lfirst(function)))
				probe_walker((Node *) lfirst_node(RangeTblFunction, function)
								 ->funcexpr,
							 prober);
		}
	}
}

static void
probe_output(Prober prober, Query *query)
{
	if (query_aggregates(query))
	{
		probe_walker((Node *) query_grouping(query), &prober);
		prober.certain = false;
	}
	probe_walker((Node *) query->targetList, &prober);
	probe_walker(query->havingQual, &prober);
}

static bool
is_union(const Node *node)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) node;

	return !IsA(node, SetOperationStmt) ||
		   (operation->op == SETOP_UNION && is_union(operation->larg) &&
			is_union(operation->rarg));
}

/* Does each row that it reads give rows of its own, whatever the others are? */
static bool
passes_rows_on(const Query *query)
{
	return !query_aggregates(query) && !query->hasWindowFuncs &&
		   !query->hasDistinctOn && query->limitCount == NULL &&
		   query->limitOffset == NULL &&
		   (query->setOperations == NULL || is_union(query->setOperations));
}

/*
 * Probes each level that a stream's rows pass through.  shared says that they
 * take other paths too.
 */
static void
probe_path(Program *program, List *path, bool shared)
{
	Reference reference = {0};
	Prober prober = {program, &reference, NIL, true};
	ListCell *cell;

	foreach(cell, path)
	{
		Level *level = lfirst(cell);
		Query *query = level->query;

		/* A set operation has its operands' columns, so lowering can skip it. */
		if (query->setOperations == NULL)
		{
			reference.filters = NIL;
			reference_ascend(&reference, level);
			if (contain_volatile_functions((Node *) reference.filters))
				return;
			probe_filters(&prober, reference.filters);
			probe_from_clause(&prober, query);
			if (reference.absence_tested || (shared && reference.residue != NIL))
				return;
			probe_output(prober, query);
		}
		if (!passes_rows_on(query))
			return;
	}
}

void
plan_probes(Program *program, List *references)
{
	List *paths = NIL;
	ListCell *cell;

	foreach(cell, references)
		paths = list_concat(paths, ((Reference *) lfirst(cell))->paths);
	foreach(cell, paths)
		probe_path(program, lfirst(cell), list_length(paths) > 1);
}
