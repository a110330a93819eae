/*
 * incremental.c
 *	  Planning a query whose aggregation is done on arrival.
 *
 * The query level that aggregates the stream is rewritten to read finished
 * groups instead: the keys, and then one column per accumulator.  Its HAVING
 * becomes its WHERE, and everything above it stays as it was.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "plan/reference.h"

typedef struct Rewriter
{
	AggregatePlanner planner;
	List *grouped; /* the GROUP BY expressions */
	List *columns; /* the key that each of them is, as a Var */
	Index depth;   /* in subqueries */
} Rewriter;

static Node *
obstruct(Rewriter *rewriter, Node *node, const char *obstacle)
{
	rewriter->planner.obstacle = obstacle;
	return node;
}

static Node *
as_key(Rewriter *rewriter, Node *node)
{
	ListCell *cell;

	foreach(cell, rewriter->grouped)
	{
		if (equal(lfirst(cell), node))
		{
			Var *key = copyObject(list_nth_node(Var, rewriter->columns,
												foreach_current_index(cell)));

			key->varlevelsup = rewriter->depth;
			return (Node *) key;
		}
	}
	return NULL;
}

static Node *
rewrite_mutator(Node *node, Rewriter *rewriter)
{
	Node *result;

	if (node == NULL || rewriter->planner.obstacle != NULL)
		return node;

	if (IsA(node, Var) && ((Var *) node)->varlevelsup == rewriter->depth)
	{
		Var *var = copyObject((Var *) node);

		var->varlevelsup = 0;
		result = as_key(rewriter, (Node *) var);
		return result ? result :
						obstruct(rewriter, node,
								 "it selects a column that is not in GROUP BY");
	}
	if (rewriter->depth == 0 && (result = as_key(rewriter, node)) != NULL)
		return result;

	if (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup == rewriter->depth)
		return rewriter->depth == 0 ?
				   (Node *) plan_aggregate(&rewriter->planner, (Aggref *) node) :
				   obstruct(rewriter, node,
							"a subquery contains one of its aggregates");
	if (IsA(node, GroupingFunc) &&
		((GroupingFunc *) node)->agglevelsup == rewriter->depth)
		return obstruct(rewriter, node, "it calls GROUPING");

	if (!IsA(node, Query))
		return expression_tree_mutator(node, rewrite_mutator, rewriter);
	rewriter->depth++;
	result = (Node *) query_tree_mutator((Query *) node, rewrite_mutator,
										 rewriter, 0);
	rewriter->depth--;
	return result;
}

static Var *
column_like(int rtindex, int position, Node *expression)
{
	return makeVar(rtindex, (AttrNumber) (position + 1), exprType(expression),
				   exprTypmod(expression), exprCollation(expression), 0);
}

static int
position_in(List *expressions, const Expr *wanted)
{
	ListCell *cell;

	foreach(cell, expressions)
	{
		if (equal(lfirst(cell), wanted))
			return foreach_current_index(cell);
	}
	return -1;
}

/* Adds to *keys if it may; a keyed window has fixed them already. */
static const char *
match_keys(Rewriter *rewriter, List **keys, bool fixed)
{
	Level *top = reference_top(rewriter->planner.reference);
	ListCell *cell;

	foreach(cell, top->query->groupClause)
	{
		SortGroupClause *clause = lfirst(cell);
		Node *grouped =
			get_sortgroupclause_expr(clause, top->query->targetList);
		Expr *key = reference_lower(rewriter->planner.reference, grouped);
		Oid type = exprType(grouped);

		if (key == NULL)
			return "a GROUP BY expression needs more than one row of the stream";
		if (!key_type_supported(type) ||
			clause->eqop != lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr)
			return psprintf("keys of type %s cannot be hashed",
							format_type_be(type));
		if (position_in(*keys, key) < 0)
		{
			if (fixed)
				return "it groups by more than the window's key";
			*keys = lappend(*keys, key);
		}
		rewriter->grouped = lappend(rewriter->grouped, grouped);
		rewriter->columns =
			lappend(rewriter->columns,
					column_like(top->rtindex, position_in(*keys, key), grouped));
	}
	return NULL;
}

static const char *
check_shape(List *references)
{
	Reference *reference = linitial(references);
	Level *top = reference_top(reference);

	if (!enable_incremental)
		return "streamwin.enable_incremental was off when the window was created";
	if (list_length(references) > 1)
		return "it reads streams in more than one place";
	if (!level_has_one_source(top))
		return "the stream is joined before it is aggregated";
	if (!query_aggregates(top->query))
		return "it does not aggregate the stream's rows directly";
	if (top->query->groupingSets != NIL)
		return "it has grouping sets";
	if (reference->residue != NIL)
		return "a WHERE condition needs more than one row of the stream";
	return NULL;
}

static bool
only_projects_groups(const Query *query)
{
	return !query->hasWindowFuncs && !query->hasTargetSRFs &&
		   !query->hasSubLinks && query->distinctClause == NIL &&
		   query->limitCount == NULL && query->limitOffset == NULL;
}

static void
find_key_outputs(QueryPlan *plan)
{
	ListCell *cell;

	plan->key_outputs = memset(palloc(plan->nkeys * sizeof(int)), -1,
							   plan->nkeys * sizeof(int));
	foreach(cell, plan->query->targetList)
	{
		TargetEntry *target = lfirst(cell);
		Var *var = (Var *) target->expr;

		if (!target->resjunk && IsA(var, Var) && var->varattno <= plan->nkeys)
			plan->key_outputs[var->varattno - 1] = target->resno - 1;
	}
}

static List *
group_columns(const QueryPlan *plan, List *keys)
{
	List *columns = list_copy(keys);
	ListCell *cell;

	foreach(cell, plan->accums)
	{
		Accum *accum = lfirst(cell);

		columns = lappend(columns,
						  makeVar(1, 0, accum->result_type, -1, InvalidOid, 0));
	}
	return columns;
}

/*
 * keys are those of a keyed window.  If the query cannot be incremental, this
 * returns the reason, and leaves the plan unusable.
 */
const char *
plan_incremental(QueryPlan *plan, List *references, List *keys)
{
	Reference *reference = linitial(references);
	Level *top = reference_top(reference);
	Query *query = top->query;
	Rewriter rewriter = {{plan, reference}};
	const char *obstacle = check_shape(references);

	if (obstacle == NULL)
		obstacle = match_keys(&rewriter, &keys, window_is_keyed(plan->window));
	if (obstacle != NULL)
		return obstacle;

	plan_set_keys(plan, reference->input, keys);
	plan->inputs[reference->input].program->filters = reference->filters;
	query->targetList =
		(List *) rewrite_mutator((Node *) query->targetList, &rewriter);
	query->jointree->quals = rewrite_mutator(query->havingQual, &rewriter);
	if (rewriter.planner.obstacle != NULL)
		return rewriter.planner.obstacle;

	query->havingQual = NULL;
	query->groupClause = NIL;
	query->hasAggs = false;

	/* The stream may be in a WITH query that is now unused, but still planned. */
	if (list_length(reference->levels) > 1)
		plan_replace_stream(plan, reference);
	plan_replace_entry(plan, 0, rt_fetch(top->rtindex, query->rtable),
					   group_columns(plan, keys));

	plan->incremental = true;
	plan->direct = query == plan->query && only_projects_groups(query);
	if (plan->direct)
		find_key_outputs(plan);
	return NULL;
}
