/*
 * plan.c
 *	  From a window's definition to its plan.
 *
 * The caller has become the window's owner and applied its settings.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"

#include "catalog/expression.h"
#include "plan/reference.h"
#include "plan/scan.h"

bool enable_incremental;

static bool
collect_relations(Node *node, List **relations)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		if (OidIsValid(((RangeTblEntry *) node)->relid))
			*relations =
				list_append_unique_oid(*relations,
									   ((RangeTblEntry *) node)->relid);
		return false;
	}
	if (!IsA(node, Query))
		return expression_tree_walker(node, collect_relations, relations);

	if (((Query *) node)->rowMarks != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("window query cannot use FOR UPDATE or FOR SHARE"),
				errdetail("A window must never make a writer wait."),
				errhint("Leave the locking clause out."));
	return query_tree_walker((Query *) node, collect_relations, relations,
							 QTW_EXAMINE_RTES_BEFORE);
}

/* A view's query with other views expanded, and the relations that it uses. */
Query *
plan_read_query(Oid view, List **relations)
{
	Relation rel = relation_open(view, AccessShareLock);
	Query *query = copyObject(get_view_query(rel));
	ListCell *cell;

	/* Renaming a view's column leaves its query as it was. */
	foreach(cell, query->targetList)
	{
		TargetEntry *target = lfirst(cell);

		if (!target->resjunk)
			target->resname = get_attname(view, target->resno, false);
	}
	relation_close(rel, NoLock);
	AcquireRewriteLocks(query, true, false);
	query = linitial_node(Query, QueryRewrite(query));
	*relations = list_make1_oid(view);
	collect_relations((Node *) query, relations);
	return query;
}

/* The log bypasses grants and policies, and the late table shows whole rows. */
void
plan_check_access(Oid stream)
{
	AclResult result = pg_class_aclcheck(stream, GetUserId(), ACL_SELECT);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_TABLE, get_rel_name(stream));
	if (check_enable_rls(stream, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security applies to stream \"%s\"",
					   get_rel_name(stream)),
				errdetail("A window sees every row of its streams."),
				errhint("The window's owner must be a role that the policies do not apply to."));
}

static void
check_columns(PlanInput *input)
{
	TupleDesc desc = input->program->desc;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (bms_is_member(InvalidAttrNumber, input->columns) &&
			!attribute->attisdropped)
			input->columns = bms_add_member(input->columns, attribute->attnum);
		if (!bms_is_member(attribute->attnum, input->columns))
			continue;
		if (attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("window query cannot use virtual generated column \"%s\" of stream \"%s\"",
					   NameStr(attribute->attname), input->stream->name),
				errdetail("A window reads copies of the rows, which do not have that column."),
				errhint("Write the column's expression in the query, or make the column STORED."));
		if (stream_column(input->stream, attribute->attnum) == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("stream \"%s\" does not capture column \"%s\"",
						   input->stream->name, NameStr(attribute->attname)),
					errdetail("The column is not in the stream's columns option."),
					errhint("Add it with streamwin.alter_stream."));
	}
	input->columns = bms_del_member(input->columns, InvalidAttrNumber);
}

void
plan_set_keys(QueryPlan *plan, int index, List *keys)
{
	PlanInput *input = &plan->inputs[index];
	bool first = plan->keys == NULL;
	ListCell *cell;

	if (first)
	{
		plan->nkeys = list_length(keys);
		plan->keys = palloc0(plan->nkeys * sizeof(KeyType));
	}
	foreach(cell, keys)
	{
		KeyType *key = &plan->keys[foreach_current_index(cell)];
		Oid type = exprType(lfirst(cell));

		if (first && key_type_supported(type))
			key_type_init(key, type, exprCollation(lfirst(cell)));
		else if (key->value.type != getBaseType(type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("window cannot have a key of type %s",
						   format_type_be(type)),
					errdetail("A key needs a hash function, and the same type in every stream."),
					errhint("Cast it, in the key option or in GROUP BY."));
		input->keys = lappend_int(input->keys,
								  program_term(input->program, lfirst(cell)));
	}
}

/* Makes a range table entry read an input's rows or groups; see scan.c. */
void
plan_replace_entry(QueryPlan *plan, int input, RangeTblEntry *entry,
				   List *columns)
{
	RangeTblEntry *source = makeNode(RangeTblEntry);
	ListCell *cell;

	source->rtekind = RTE_NAMEDTUPLESTORE;
	source->enrname = row_source_name(input, plan->inputs[input].lookup_keys);
	source->inFromCl = true;
	source->eref = makeAlias(plan->inputs[input].stream->name, NIL);
	foreach(cell, columns)
	{
		Node *column = lfirst(cell);

		source->eref->colnames =
			lappend(source->eref->colnames, makeString("?column?"));
		source->coltypes = lappend_oid(source->coltypes, exprType(column));
		source->coltypmods =
			lappend_int(source->coltypmods, exprTypmod(column));
		source->colcollations =
			lappend_oid(source->colcollations, exprCollation(column));
	}
	*entry = *source;
	plan->inputs[input].entries = lappend(plan->inputs[input].entries, entry);
}

void
plan_replace_stream(QueryPlan *plan, const Reference *reference)
{
	TupleDesc desc = plan->inputs[reference->input].program->desc;
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		columns =
			lappend(columns,
					makeVar(1, attribute->attnum, attribute->atttypid,
							attribute->atttypmod, attribute->attcollation, 0));
	}
	plan_replace_entry(plan, reference->input, reference->entry, columns);
}

static void
refuse_key(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("window query has no clear key"),
			errdetail_internal("%s", detail),
			errhint("Name the key with the key option, as in key => 'user_id'."));
}

static List *
key_from_grouping(const Window *window, List *references)
{
	Reference *reference = linitial(references);
	Query *query = reference_top(reference)->query;
	List *keys = NIL;
	ListCell *cell;

	if (list_length(references) > 1)
		refuse_key("It reads streams in more than one place.");
	if (query->groupingSets != NIL)
		refuse_key("It has grouping sets.");
	if (!query_aggregates(query) && window->kind == WINDOW_SESSION)
		refuse_key("It does not group the stream's rows.");
	foreach(cell, get_sortgrouplist_exprs(query->groupClause, query->targetList))
	{
		Expr *key = reference_lower(reference, lfirst(cell));

		if (key == NULL)
			refuse_key("It groups by something other than the stream's own columns.");
		keys = list_append_unique(keys, key);
	}
	return keys;
}

/* Returns the input's keys, if the window is keyed. */
static List *
plan_input(QueryPlan *plan, int index, List *references)
{
	const Window *window = plan->window;
	PlanInput *input = &plan->inputs[index];
	Oid relid = input->stream->relid;
	List *keys = NIL;
	ListCell *cell;

	input->program = program_create(relid, plan->step_context);
	if (window->key != NULL)
		keys = expression_parse_list(relid, "key", window->key);
	else if (window_is_keyed(window))
		keys = key_from_grouping(window, references);

	input->fire_when = NO_TERM;
	if (window->fire_when != NULL)
		input->fire_when =
			program_term(input->program,
						 (Expr *) expression_parse(relid, "fire_when",
												   window->fire_when, BOOLOID));

	input->columns =
		expression_columns((Node *) list_make2(keys, input->program->terms),
						   NULL);
	foreach(cell, references_to(references, index))
		input->columns = bms_add_members(input->columns,
										 ((Reference *) lfirst(cell))->columns);
	check_columns(input);
	return keys;
}

void
plan_refuse_without_stream(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("window query reads no stream"),
			errdetail("None of the tables that it reads is a stream."),
			errhint("Make one a stream with streamwin.create_stream."));
}

/* A fresh copy of the outline, since planning rewrites the query. */
static QueryPlan *
begin_plan(const QueryPlan *outline, List **references)
{
	QueryPlan *plan =
		memcpy(palloc(sizeof(QueryPlan)), outline, sizeof(QueryPlan));
	ListCell *cell;

	plan->query = copyObject(outline->query);
	plan->inputs = palloc0(plan->ninputs * sizeof(PlanInput));
	foreach(cell, plan->window->streams)
	{
		Stream *stream = stream_load(lfirst_int(cell), CURRENT_VERSION);

		plan_check_access(stream->relid);
		plan->inputs[foreach_current_index(cell)].stream = stream;
	}

	*references = references_find(plan, plan->query);
	if (*references == NIL)
		plan_refuse_without_stream();
	return plan;
}

/*
 * Tries to aggregate each reference on arrival, the last first, since the many
 * side of a join tends to be written there.  Failing that, buffers them all.
 */
static QueryPlan *
build(const QueryPlan *outline)
{
	List *references;
	QueryPlan *plan = begin_plan(outline, &references);
	const char *obstacle = NULL;

	for (int r = list_length(references) - 1; r >= 0; r--)
	{
		List *keys = NIL;

		for (int i = 0; i < plan->ninputs; i++)
			keys = plan_input(plan, i, references);
		obstacle =
			plan_incremental(plan, references, list_nth(references, r), keys);
		if (obstacle == NULL)
			return plan;
		plan = begin_plan(outline, &references);
	}

	plan->why_buffered = obstacle;
	for (int i = 0; i < plan->ninputs; i++)
	{
		plan_set_keys(plan, i, plan_input(plan, i, references));
		plan_buffered(plan, i, references);
	}
	return plan;
}

/* A fired session that can still change keeps its result rows in its state. */
static bool
is_repeatable(const QueryPlan *plan)
{
	for (int i = 0; i < plan->ninputs; i++)
	{
		Program *program = plan->inputs[i].program;

		if (!expression_is_repeatable((Node *) list_make3(program->filters,
														  program->terms,
														  program->calls)))
			return false;
	}
	return plan->window->kind != WINDOW_SESSION ||
		   plan->window->allowed_lateness == 0 ||
		   (list_length(plan->relations) == plan->ninputs + 1 &&
			expression_is_repeatable((Node *) plan->query));
}

QueryPlan *
plan_create(const Window *window)
{
	QueryPlan outline = {window};
	QueryPlan *plan;

	outline.step_context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin step",
							  ALLOCSET_DEFAULT_SIZES);
	outline.query = plan_read_query(window->query, &outline.relations);
	outline.output = ExecCleanTypeFromTL(outline.query->targetList);
	outline.ninputs = list_length(window->streams);

	plan = build(&outline);
	for (int i = 0; i < plan->ninputs; i++)
		program_prepare(plan->inputs[i].program);
	plan->repeatable = is_repeatable(plan);
	return plan;
}

static void
append_type(StringInfo out, const ValueType *type)
{
	if (type->type < FirstGenbkiObjectId)
		appendStringInfo(out, " %u", type->type); /* these OIDs never change */
	else
		appendStringInfo(out, " %s%d", type->as_text ? "text" : "raw",
						 type->length);
}

/* State that was built under one signature cannot be read under another. */
char *
plan_signature(const QueryPlan *plan)
{
	StringInfo out = makeStringInfo();
	ListCell *cell;

	appendStringInfoString(out, "keys");
	for (int i = 0; i < plan->nkeys; i++)
		append_type(out, &plan->keys[i].value);
	foreach(cell, plan->accums)
	{
		Accum *accum = lfirst(cell);

		appendStringInfo(out, "; %s", accum->methods->name);
		for (int i = 0; i < accum->arg_types.n; i++)
			append_type(out, &accum->arg_types.types[i]);
	}
	return out->data;
}
