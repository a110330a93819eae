/*
 * incremental.c
 *	  Planning a query whose aggregation is done on arrival.
 *
 * The query level that aggregates the stream is rewritten to read finished
 * groups instead: the keys, and then one column per accumulator.  Its HAVING
 * becomes its WHERE, and everything above it stays as it was.
 *
 * If that level has grouping sets, or joins the stream to something, the groups
 * are finer than its own: their keys include the stream's side of every join
 * equality.  The level then keeps its GROUP BY, and "rolls up" the groups, as
 * by summing their counts.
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
	List *keys;		 /* lowered */
	bool keys_fixed; /* by a keyed window */
	List *grouped;	 /* the level's expressions that are keys */
	List *columns;	 /* the key that each of them is, as a Var */
	Index depth;	 /* in subqueries */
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
		if (!level_is_mentioned(reference_top(rewriter->planner.reference),
								(Node *) var))
			return copyObject(node);
		result = as_key(rewriter, (Node *) var);
		return result ?
				   result :
				   obstruct(rewriter, node,
							"it uses a column of the stream outside GROUP BY, aggregates and equalities");
	}
	if (rewriter->depth == 0 && (result = as_key(rewriter, node)) != NULL)
		return result;

	if (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup == rewriter->depth)
		return rewriter->depth == 0 ?
				   (Node *) plan_aggregate(&rewriter->planner, (Aggref *) node) :
				   obstruct(rewriter, node,
							"a subquery contains one of its aggregates");
	if (IsA(node, GroupingFunc) && !rewriter->planner.rolls_up &&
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

/* Makes an expression of the level a key.  Returns the obstacle, if any. */
static const char *
add_key(Rewriter *rewriter, Node *expression, Expr *key)
{
	if (position_in(rewriter->keys, key) < 0)
	{
		if (rewriter->keys_fixed)
			return "it groups by more than the window's key";
		rewriter->keys = lappend(rewriter->keys, key);
	}
	rewriter->grouped = lappend(rewriter->grouped, expression);
	rewriter->columns =
		lappend(rewriter->columns,
				column_like(reference_top(rewriter->planner.reference)->rtindex,
							position_in(rewriter->keys, key), expression));
	return NULL;
}

static const char *
add_grouping_keys(Rewriter *rewriter)
{
	const Reference *reference = rewriter->planner.reference;
	Level *top = reference_top(reference);
	const char *obstacle = NULL;
	List *seen = NIL;
	ListCell *cell;

	foreach(cell, query_grouping(top->query))
	{
		Node *grouped = lfirst(cell);
		Expr *key = reference_lower(reference, grouped);

		if (rewriter->planner.rolls_up && !level_is_mentioned(top, grouped))
			continue;
		if (key == NULL)
			return "a GROUP BY expression needs more than one row of the stream";
		if (!key_type_supported(exprType(grouped)))
			return psprintf("keys of type %s cannot be hashed",
							format_type_be(exprType(grouped)));
		if (top->query->groupingSets != NIL && list_member(seen, key))
			return "its grouping sets have one expression under two names";
		if ((obstacle = add_key(rewriter, grouped, key)) != NULL)
			return obstacle;
		seen = lappend(seen, key);
	}

	foreach(cell, top->query->groupClause)
	{
		SortGroupClause *clause = lfirst(cell);
		Oid type =
			exprType(get_sortgroupclause_expr(clause, top->query->targetList));

		if (clause->eqop != lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr)
			return "it groups by an equality other than the type's own";
	}
	return NULL;
}

/* Are equal values identical, so that one can stand for all in any expression? */
static bool
equality_is_identity(Node *expression)
{
	KeyType key;

	if (!key_type_supported(exprType(expression)))
		return false;
	key_type_init(&key, exprType(expression), exprCollation(expression));
	return key.match != MATCH_FUNCTION;
}

/* An operand that cannot be a key is left for the rewriting to object to. */
static void
add_equality_keys(Rewriter *rewriter, Node *condition)
{
	const Reference *reference = rewriter->planner.reference;
	bool always_evaluated = list_member_ptr(reference->residue, condition);
	OpExpr *op = (OpExpr *) (IsA(condition, SubLink) ?
								 ((SubLink *) condition)->testexpr :
								 condition);
	ListCell *cell;

	if (!is_hashable_equality((Node *) op))
		return;
	foreach(cell, op->args)
	{
		Expr *key = reference_lower(reference, lfirst(cell));

		if (contain_var_clause((Node *) key) &&
			equality_is_identity(lfirst(cell)) &&
			(always_evaluated || !expression_can_raise(key)))
			add_key(rewriter, lfirst(cell), key);
	}
}

static void
rewrite_joins(Rewriter *rewriter, Query *query)
{
	ListCell *clause;
	ListCell *cell;

	foreach(clause, jointree_conditions((Node *) query->jointree))
	{
		foreach(cell, (List *) lfirst(clause))
			add_equality_keys(rewriter, lfirst(cell));
	}
	query->jointree =
		(FromExpr *) rewrite_mutator((Node *) query->jointree, rewriter);
}

static void
rewrite_output(Rewriter *rewriter, Query *query)
{
	List **grouping = compat_separate_grouping(query);

	if (grouping != NULL)
		*grouping = (List *) rewrite_mutator((Node *) *grouping, rewriter);
	query->targetList =
		(List *) rewrite_mutator((Node *) query->targetList, rewriter);
	query->havingQual = rewrite_mutator(query->havingQual, rewriter);
	if (rewriter->planner.rolls_up)
		return;

	query->jointree->quals = query->havingQual;
	query->havingQual = NULL;
	query->groupClause = NIL;
	query->hasAggs = false;
}

static const char *
check_shape(const QueryPlan *plan, List *references, const Reference *reference)
{
	Query *query = reference_top(reference)->query;
	ListCell *cell;

	if (!enable_incremental)
		return "streamwin.enable_incremental was off when the window was created";
	if (list_length(references_to(references, reference->input)) > 1)
		return "it reads a stream in more than one place";
	if (!query_aggregates(query))
		return "it does not aggregate the stream's rows directly";
	if (plan->ninputs > 1 && window_is_keyed(plan->window))
		return "its window has a key and more than one stream";
	if (reference->nullable)
		return "the stream is on the nullable side of an outer join";
	if ((reference->residue != NIL ||
		 !level_has_one_source(reference_top(reference))) &&
		contain_volatile_functions((Node *) query))
		return "it calls a volatile function on joined rows";
	foreach(cell, query->rtable)
	{
		if (lfirst_node(RangeTblEntry, cell)->lateral)
			return "it has a lateral join";
	}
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
group_columns(const PlanInput *input, List *keys)
{
	List *columns = list_copy(keys);
	ListCell *cell;

	foreach(cell, input->accums)
	{
		Accum *accum = lfirst(cell);

		columns = lappend(columns,
						  makeVar(1, 0, accum->result_type, -1, InvalidOid, 0));
	}
	return columns;
}

/* The rows of the other inputs go to the group whose keys are all NULL. */
static void
set_keys(QueryPlan *plan, int aggregated, List *keys)
{
	List *nulls = NIL;
	ListCell *cell;

	foreach(cell, keys)
		nulls = lappend(nulls, makeNullConst(exprType(lfirst(cell)), -1,
											 exprCollation(lfirst(cell))));
	for (int i = 0; i < plan->ninputs; i++)
		plan_set_keys(plan, i, i == aggregated ? keys : nulls);
}

/*
 * Aggregates one of the references on arrival; keys are those of a keyed window.
 * If it cannot be, this returns the reason, and leaves the plan unusable.
 */
const char *
plan_incremental(QueryPlan *plan, List *references, const Reference *reference,
				 List *keys)
{
	PlanInput *input = &plan->inputs[reference->input];
	Level *top = reference_top(reference);
	Query *query = top->query;
	Rewriter rewriter = {{plan, reference}, keys, window_is_keyed(plan->window)};
	AggregatePlanner *planner = &rewriter.planner;

	if ((planner->obstacle = check_shape(plan, references, reference)) != NULL)
		return planner->obstacle;
	planner->rolls_up = plan->ninputs > 1 || query->groupingSets != NIL ||
						reference->residue != NIL || !level_has_one_source(top);

	for (int i = 0; i < plan->ninputs; i++)
	{
		if (i != reference->input)
			plan_buffered(plan, i, references);
	}
	input->program->filters = reference_take_filters(reference);
	rewrite_joins(&rewriter, query);
	if (planner->obstacle != NULL ||
		(planner->obstacle = add_grouping_keys(&rewriter)) != NULL)
		return planner->obstacle;

	set_keys(plan, reference->input, rewriter.keys);
	rewrite_output(&rewriter, query);
	if (planner->obstacle != NULL)
		return planner->obstacle;
	if (plan->ninputs > 1)
		query->jointree->quals =
			make_and_qual(query->jointree->quals,
						  (Node *) plan_group_has_rows(planner));
	plan->accums = list_concat(plan->accums, input->accums);
	input->lookup_keys = plan->ninputs > 1 ? plan->nkeys : 0;

	/* The stream may be in a WITH query that is now unused, but still planned. */
	if (list_length(reference->levels) > 1)
		plan_replace_stream(plan, reference);
	plan_replace_entry(plan, reference->input,
					   rt_fetch(top->rtindex, query->rtable),
					   group_columns(input, rewriter.keys));

	plan->incremental = plan->ninputs == 1;
	plan->direct = query == plan->query && !planner->rolls_up &&
				   only_projects_groups(query);
	if (plan->direct)
		find_key_outputs(plan);
	return NULL;
}
