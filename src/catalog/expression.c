/*
 * expression.c
 *	  Parsing and storing the watermark, key and fire_when options.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "catalog/expression.h"
#include "catalog/tables.h"
#include "compat/compat.h"

typedef struct Renaming
{
	String *from;
	String *to;
	bool found;
} Renaming;

/* Error positions point into the option, not into the calling statement. */
void
option_error_context(void *arg)
{
	OptionText *source = arg;
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(source->text);
	}
	errcontext("argument %s", source->option);
}

static void
refuse(const char *option, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid %s", option), errdetail_internal("%s", detail),
			errhint("Write an expression over the columns of one row."));
}

static List *
parse_targets(const char *option, const char *text)
{
	RawStmt *raw = linitial(raw_parser(text, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *bare = makeNode(SelectStmt);

	bare->targetList = castNode(SelectStmt, raw->stmt)->targetList;
	bare->limitOption = castNode(SelectStmt, raw->stmt)->limitOption;
	if (bare->targetList == NIL || !equal(bare, raw->stmt))
		refuse(option, "It is not a plain expression.");
	return bare->targetList;
}

/* Stored expressions name their columns without qualification. */
static bool
rename_walker(Node *node, Renaming *renaming)
{
	if (node == NULL)
		return false;
	if (IsA(node, ColumnRef) &&
		equal(linitial(((ColumnRef *) node)->fields), renaming->from))
	{
		linitial(((ColumnRef *) node)->fields) = renaming->to;
		renaming->found = true;
	}
	return raw_expression_tree_walker(node, rename_walker, renaming);
}

static bool
checker_is_bound(Oid function, void *context)
{
	return is_window_bound_function(function);
}

static bool
uses_window_bounds(Node *node, void *context)
{
	return node != NULL &&
		   (check_functions_in_node(node, checker_is_bound, NULL) ||
			expression_tree_walker(node, uses_window_bounds, NULL));
}

static Node *
transform(ParseState *pstate, const char *option, Node *raw, Oid type)
{
	Node *expression = transformExpr(pstate, raw, EXPR_KIND_SELECT_TARGET);
	Bitmapset *attnums = NULL;

	if (pstate->p_hasAggs || pstate->p_hasWindowFuncs || pstate->p_hasTargetSRFs)
		refuse(option,
			   "It calls an aggregate, window or set-returning function.");
	if (pstate->p_hasSubLinks)
		refuse(option, "It contains a subquery.");
	if (uses_window_bounds(expression, NULL))
		refuse(option, "It calls window_start() or window_end().");
	pull_varattnos(expression, 1, &attnums);
	if (!bms_is_empty(attnums) &&
		bms_next_member(attnums, -1) <= -FirstLowInvalidHeapAttributeNumber)
		refuse(option, "It uses a system column or the whole row.");

	if (!OidIsValid(type) && exprType(expression) == UNKNOWNOID)
		type = TEXTOID;
	if (OidIsValid(type))
		expression = coerce_to_specific_type(pstate, expression, type, option);
	assign_expr_collations(pstate, expression);
	return expression;
}

static List *
parse(Oid relid, const char *option, const char *text, Oid type,
	  Renaming *renaming)
{
	OptionText source = {option, text};
	ErrorContextCallback context = {error_context_stack, option_error_context,
									&source};
	ParseState *pstate = make_parsestate(NULL);
	Relation rel = relation_open(relid, AccessShareLock);
	List *expressions = NIL;
	List *targets;
	ListCell *cell;

	pstate->p_sourcetext = text;
	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock,
												   NULL, false, true),
					 false, true, true);

	error_context_stack = &context;
	targets = parse_targets(option, text);
	if (renaming != NULL)
		rename_walker((Node *) targets, renaming);
	foreach(cell, targets)
		expressions =
			lappend(expressions,
					transform(pstate, option, lfirst_node(ResTarget, cell)->val,
							  type));
	error_context_stack = context.previous;

	free_parsestate(pstate);
	relation_close(rel, NoLock);
	return expressions;
}

/* Expressions separated by commas, whose Vars have varno 1. */
List *
expression_parse_list(Oid relid, const char *option, const char *text)
{
	List *expressions = parse(relid, option, text, InvalidOid, NULL);

	/* As in GROUP BY, "(a, b)" is "a, b". */
	if (list_length(expressions) == 1 && IsA(linitial(expressions), RowExpr))
		return linitial_node(RowExpr, expressions)->args;
	return expressions;
}

Node *
expression_parse(Oid relid, const char *option, const char *text, Oid type)
{
	List *expressions = parse(relid, option, text, type, NULL);

	if (list_length(expressions) != 1)
		refuse(option, "It is a list of expressions.");
	return linitial(expressions);
}

/*
 * Makes output functions write text that reads back as the same value in any
 * session.  Returns the level to pass to AtEOXact_GUC().
 */
int
portable_settings_begin(void)
{
	static const char *const settings[][2] = {
		{"DateStyle", "ISO"},
		{"IntervalStyle", "postgres"},
		{"extra_float_digits", "1"},
		{"standard_conforming_strings", "on"},
		{"search_path", "pg_catalog, pg_temp"},
	};
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	return level;
}

char *
expression_deparse(Oid relid, List *expressions)
{
	int level = portable_settings_begin();
	char *text =
		deparse_expression((Node *) expressions,
						   deparse_context_for(get_rel_name(relid), relid),
						   false, false);

	AtEOXact_GUC(true, level);
	return text;
}

bool
expression_names_column(const char *stored, const char *column)
{
	Renaming renaming = {makeString(pstrdup(column)),
						 makeString(pstrdup(column))};

	rename_walker((Node *) parse_targets("expression", stored), &renaming);
	return renaming.found;
}

/* A stored expression, after one of the table's columns has been renamed. */
char *
expression_rename(Oid relid, const char *stored, const char *from,
				  const char *to)
{
	Renaming renaming = {makeString(pstrdup(from)), makeString(pstrdup(to))};

	if (!expression_names_column(stored, from))
		return pstrdup(stored);
	return expression_deparse(relid, parse(relid, "expression", stored,
										   InvalidOid, &renaming));
}

bool
is_window_bound_function(Oid function)
{
	return function >= FirstGenbkiObjectId &&
		   (function == catalog_function("window_start", 0, NULL) ||
			function == catalog_function("window_end", 0, NULL));
}

/*
 * Most built-in stable functions depend only on settings, which each window
 * pins.  Those without arguments, and a few others, read the clock or session.
 */
static bool
function_varies(Oid function, void *context)
{
	switch (func_volatile(function))
	{
		case PROVOLATILE_IMMUTABLE:
			return false;
		case PROVOLATILE_STABLE:
			if (function >= FirstGenbkiObjectId)
				return !is_window_bound_function(function);
			return get_func_nargs(function) == 0 ||
				   function == F_CURRENT_SETTING_TEXT ||
				   function == F_CURRENT_SETTING_TEXT_BOOL ||
				   function == F_AGE_TIMESTAMP || function == F_AGE_TIMESTAMPTZ;
		default:
			return true;
	}
}

static bool
varies_walker(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, varies_walker, NULL, 0);
	return IsA(node, SQLValueFunction) ||
		   check_functions_in_node(node, function_varies, NULL) ||
		   expression_tree_walker(node, varies_walker, NULL);
}

/* Do the functions in it give the same answers when the log is replayed? */
bool
expression_is_repeatable(Node *expression)
{
	return !varies_walker(expression, NULL);
}

/* Adds the attribute numbers that it reads; 0 stands for the whole row. */
Bitmapset *
expression_columns(Node *expression, Bitmapset *attnums)
{
	ListCell *cell;

	foreach(cell, pull_var_clause(expression, 0))
		attnums = bms_add_member(attnums, lfirst_node(Var, cell)->varattno);
	return attnums;
}
