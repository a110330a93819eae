/*
 * reference.c
 *	  Finding the streams in a query, and what it does to their single rows.
 *
 * To "lower" an expression is to rewrite it, through any views and subqueries
 * in between, as one over the stream's own columns.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "catalog/expression.h"
#include "plan/reference.h"

typedef struct Search
{
	QueryPlan *plan;
	List *scopes; /* the enclosing queries, innermost first */
	List *references;
	bool shared; /* within a WITH query's definition, not one of its uses */
} Search;

typedef struct Lowering
{
	const Reference *reference;
	int level;
	bool failed;
} Lowering;

static Node *lower_mutator(Node *node, Lowering *lowering);
static void search_query(Search *search, Query *query, List *outer_levels);

static Node *
lower_var(Var *var, Lowering *lowering)
{
	const List *levels = lowering->reference->levels;
	Lowering inner = {lowering->reference, lowering->level - 1, false};
	TargetEntry *target;
	Node *result;

	if (var->varlevelsup != 0 || var->varattno <= 0 ||
		var->varno != ((Level *) list_nth(levels, lowering->level))->rtindex)
	{
		lowering->failed = true;
		return NULL;
	}
	if (lowering->level == 0)
		return (Node *) makeVar(1, var->varattno, var->vartype, var->vartypmod,
								var->varcollid, 0);

	target = get_tle_by_resno(((Level *) list_nth(levels, inner.level))
								  ->query->targetList,
							  var->varattno);
	result = lower_mutator((Node *) target->expr, &inner);

	/* A set operation that lies between the two levels may convert it. */
	lowering->failed |=
		inner.failed || exprType((Node *) target->expr) != var->vartype;
	return result;
}

static Node *
lower_mutator(Node *node, Lowering *lowering)
{
	if (node == NULL || lowering->failed)
		return NULL;
	switch (nodeTag(node))
	{
		case T_Var:
			return lower_var((Var *) node, lowering);
		case T_FuncExpr:
			lowering->failed =
				((FuncExpr *) node)->funcretset ||
				is_window_bound_function(((FuncExpr *) node)->funcid);
			break;
		case T_OpExpr:
			lowering->failed = ((OpExpr *) node)->opretset;
			break;
		case T_Aggref:
		case T_GroupingFunc:
		case T_Param:
		case T_SubLink:
		case T_WindowFunc:
			lowering->failed = true;
			return NULL;
		default:
			break;
	}
	return expression_tree_mutator(node, lower_mutator, lowering);
}

/*
 * Lowers an expression of the reference's last level.  NULL if it needs more
 * than one row of the stream.
 */
Expr *
reference_lower(const Reference *reference, Node *expression)
{
	Lowering lowering = {reference, list_length(reference->levels) - 1, false};
	Node *result = lower_mutator(expression, &lowering);

	return lowering.failed ? NULL : (Expr *) result;
}

static void
collect_conditions(Reference *reference, Node **site)
{
	Expr *lowered;
	ListCell *cell;

	if (*site == NULL)
		return;
	if (is_andclause(*site))
	{
		foreach(cell, ((BoolExpr *) *site)->args)
			collect_conditions(reference, (Node **) &lfirst(cell));
		return;
	}

	lowered = reference->nullable ? NULL : reference_lower(reference, *site);
	if (lowered == NULL)
	{
		reference->residue = lappend(reference->residue, *site);
		reference->absence_tested |=
			reference->nullable &&
			level_is_mentioned(reference_top(reference), *site);
	}
	else
	{
		reference->filters = lappend(reference->filters, lowered);
		reference->sites = lappend(reference->sites, site);
	}
}

/*
 * Collects the conditions that every row of the stream must pass to have any
 * effect.  Returns whether this part of the join tree contains the stream.
 */
static bool
collect_filters(Reference *reference, Node *tree)
{
	bool found = false;
	ListCell *cell;

	if (IsA(tree, RangeTblRef))
		return ((RangeTblRef *) tree)->rtindex ==
			   reference_top(reference)->rtindex;

	if (IsA(tree, FromExpr))
	{
		foreach(cell, ((FromExpr *) tree)->fromlist)
			found |= collect_filters(reference, lfirst(cell));
		if (found)
			collect_conditions(reference, &((FromExpr *) tree)->quals);
	}
	else
	{
		JoinExpr *join = castNode(JoinExpr, tree);
		bool left = collect_filters(reference, join->larg);
		bool preserved = join->jointype == JOIN_FULL ||
						 join->jointype == (left ? JOIN_LEFT : JOIN_RIGHT);
		bool padded = join->jointype == JOIN_FULL ||
					  join->jointype == (left ? JOIN_RIGHT : JOIN_LEFT);

		found = left || collect_filters(reference, join->rarg);
		if (found && !preserved)
			collect_conditions(reference, &join->quals);
		reference->nullable |= found && padded;
	}
	return found;
}

/* Adds the next level outward, and its conditions. */
void
reference_ascend(Reference *reference, Level *level)
{
	reference->levels = lappend(reference->levels, level);
	collect_filters(reference, (Node *) level->query->jointree);
}

/* Takes the filters out of the query, to be applied on arrival. */
List *
reference_take_filters(const Reference *reference)
{
	ListCell *cell;

	foreach(cell, reference->sites)
		*(Node **) lfirst(cell) = makeBoolConst(true, false);
	return reference->filters;
}

bool
is_hashable_equality(Node *condition)
{
	OpExpr *op = (OpExpr *) condition;

	return is_opclause(op) &&
		   op_hashjoinable(op->opno, exprType(linitial(op->args)));
}

static List *
conjuncts(Node *condition)
{
	List *result = NIL;
	ListCell *cell;

	if (!is_andclause(condition))
		return condition != NULL ? list_make1(condition) : NIL;
	foreach(cell, ((BoolExpr *) condition)->args)
		result = list_concat(result, conjuncts(lfirst(cell)));
	return result;
}

/* For each ON and WHERE clause, a list of the conditions that it ANDs. */
List *
jointree_conditions(Node *tree)
{
	List *clauses = NIL;
	ListCell *cell;

	if (IsA(tree, RangeTblRef))
		return NIL;
	if (IsA(tree, JoinExpr))
	{
		JoinExpr *join = (JoinExpr *) tree;

		clauses = list_concat(jointree_conditions(join->larg),
							  jointree_conditions(join->rarg));
		return lappend(clauses, conjuncts(join->quals));
	}
	foreach(cell, castNode(FromExpr, tree)->fromlist)
		clauses = list_concat(clauses, jointree_conditions(lfirst(cell)));
	return lappend(clauses, conjuncts(((FromExpr *) tree)->quals));
}

/* Might the expression read the level's source, if only as a column of a join? */
bool
level_is_mentioned(const Level *level, Node *expression)
{
	ListCell *cell;

	foreach(cell, pull_vars_of_level(expression, 0))
	{
		int varno = lfirst_node(Var, cell)->varno;

		if (varno == level->rtindex ||
			rt_fetch(varno, level->query->rtable)->rtekind == RTE_JOIN)
			return true;
	}
	return false;
}

/* The expressions in GROUP BY. */
List *
query_grouping(Query *query)
{
	List **separate = compat_separate_grouping(query);

	return separate != NULL ?
			   *separate :
			   get_sortgrouplist_exprs(query->groupClause, query->targetList);
}

bool
level_has_one_source(const Level *level)
{
	List *from = level->query->jointree->fromlist;

	return list_length(from) == 1 && IsA(linitial(from), RangeTblRef);
}

bool
query_aggregates(const Query *query)
{
	return query->hasAggs || query->groupClause != NIL ||
		   query->groupingSets != NIL || query->havingQual != NULL;
}

static bool
only_filters_and_projects(const Reference *reference)
{
	Level *level = reference_top(reference);
	Query *query = level->query;

	return level_has_one_source(level) && reference->residue == NIL &&
		   !query_aggregates(query) && !query->hasWindowFuncs &&
		   !query->hasTargetSRFs && query->distinctClause == NIL &&
		   query->sortClause == NIL && query->limitCount == NULL &&
		   query->limitOffset == NULL &&
		   !contain_volatile_functions((Node *) query->targetList);
}

static void
refuse(const Stream *stream, const char *what, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("window query cannot use %s on stream \"%s\"", what,
				   stream->name),
			errdetail("A window reads copies of the rows, not the table itself."),
			errhint("%s", hint));
}

static void
add_reference(Search *search, int input, RangeTblEntry *entry, List *levels)
{
	Stream *stream = search->plan->inputs[input].stream;
	Reference *reference = palloc0(sizeof(Reference));
	Bitmapset *selected =
		compat_selected_columns(((Level *) linitial(levels))->query, entry);
	ListCell *cell;

	if (entry->tablesample != NULL)
		refuse(stream, "TABLESAMPLE",
			   "Sample with a condition, such as id % 10 = 0.");
	if (!entry->inh && entry->relkind == RELKIND_PARTITIONED_TABLE)
		refuse(stream, "ONLY", "Leave ONLY out.");
	if (entry->securityQuals != NIL)
		refuse(stream, "row-level security",
			   "Read the stream as a role that its policies do not apply to.");
	for (int i = -1; (i = bms_next_member(selected, i)) >= 0;)
	{
		if (i + FirstLowInvalidHeapAttributeNumber < 0)
			refuse(stream, "system columns",
				   "Use the table's ordinary columns.");
		reference->columns =
			bms_add_member(reference->columns,
						   i + FirstLowInvalidHeapAttributeNumber);
	}

	reference->input = input;
	reference->entry = entry;
	reference->paths = search->shared ? NIL : list_make1(levels);
	foreach(cell, levels)
	{
		Level *level = lfirst(cell);

		if (level->query->setOperations != NULL)
			break;
		reference_ascend(reference, level);
		if (!only_filters_and_projects(reference))
			break;
	}
	search->references = lappend(search->references, reference);
}

/* A WITH query with several uses is searched again for each, to find its paths. */
static void
note_stream(Search *search, int input, RangeTblEntry *entry, List *levels)
{
	ListCell *cell;

	foreach(cell, search->references)
	{
		Reference *reference = lfirst(cell);

		if (reference->entry != entry)
			continue;
		if (!search->shared)
			reference->paths = lappend(reference->paths, levels);
		return;
	}
	add_reference(search, input, entry, levels);
}

/* A WITH query that is used once is searched as if it stood in that place. */
static bool
is_inlined(const CommonTableExpr *cte)
{
	return cte->cterefcount == 1 && !cte->cterecursive;
}

static void
search_cte(Search *search, const RangeTblEntry *entry, List *levels)
{
	List *scopes = search->scopes;
	ListCell *cell;

	search->scopes = list_copy_tail(scopes, (int) entry->ctelevelsup);
	foreach(cell, linitial_node(Query, search->scopes)->cteList)
	{
		CommonTableExpr *cte = lfirst(cell);

		if (!cte->cterecursive && strcmp(cte->ctename, entry->ctename) == 0)
			search_query(search, castNode(Query, cte->ctequery), levels);
	}
	search->scopes = scopes;
}

static bool
search_sublinks(Node *node, Search *search)
{
	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, search_sublinks, search);
	search_query(search, (Query *) node, NIL);
	return false;
}

static void
search_query(Search *search, Query *query, List *outer_levels)
{
	List *scopes = search->scopes;
	bool shared = search->shared;
	ListCell *cell;

	check_stack_depth();
	compat_flatten_grouping(query);
	search->scopes = lcons(query, list_copy(scopes));

	foreach(cell, query->cteList)
	{
		CommonTableExpr *cte = lfirst(cell);

		search->shared = shared || !cte->cterecursive;
		if (!is_inlined(cte))
			search_query(search, (Query *) cte->ctequery, NIL);
	}
	search->shared = shared;
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);
		Level *level = palloc(sizeof(Level));
		List *levels = lcons(level, list_copy(outer_levels));

		*level = (Level){query, foreach_current_index(cell) + 1};
		if (entry->rtekind == RTE_SUBQUERY)
			search_query(search, entry->subquery, levels);
		else if (entry->rtekind == RTE_CTE)
			search_cte(search, entry, levels);
		for (int i = 0; i < search->plan->ninputs; i++)
		{
			if (entry->rtekind == RTE_RELATION &&
				entry->relid == search->plan->inputs[i].stream->relid)
				note_stream(search, i, entry, levels);
		}
	}
	query_tree_walker(query, search_sublinks, search, QTW_IGNORE_RC_SUBQUERIES);
	search->scopes = scopes;
}

List *
references_to(List *references, int input)
{
	List *own = NIL;
	ListCell *cell;

	foreach(cell, references)
	{
		if (((Reference *) lfirst(cell))->input == input)
			own = lappend(own, lfirst(cell));
	}
	return own;
}

List *
references_find(QueryPlan *plan, Query *query)
{
	Search search = {plan};

	search_query(&search, query, NIL);
	return search.references;
}
