/*
 * relations.c
 *	  Creating the tables and views that make up a window.
 *
 * They are ordinary objects of the caller's, so dependencies, renames, grants
 * and dumps all come from PostgreSQL.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "commands/view.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "api/api.h"
#include "catalog/expression.h"
#include "sink/sink.h"

#define MAX_NAME_LENGTH (NAMEDATALEN - sizeof("_late"))

static void
refuse_query(const char *construct, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("window query cannot %s", construct),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

static void
check_output_names(const Query *query)
{
	List *names = list_make3(makeString("window_start"),
							 makeString("window_end"), makeString("is_closed"));
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *target = lfirst(cell);

		if (target->resjunk)
			continue;
		if (list_member(names, makeString(target->resname)))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("window query cannot have an output column named \"%s\"",
						   target->resname),
					errdetail("The result table would have two such columns; it adds window_start, window_end and is_closed itself."),
					errhint("Give the column another name with AS."));
		names = lappend(names, makeString(target->resname));
	}
}

static RawStmt *
parse_query(const char *text)
{
	List *statements = raw_parser(text, RAW_PARSE_DEFAULT);
	Query *query;

	if (list_length(statements) != 1 ||
		!IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		refuse_query("be anything but one SELECT",
					 "It is run once for each window, to give that window's rows.",
					 "Write a single SELECT over the stream.");

	query = parse_analyze_fixedparams(copyObject(linitial(statements)), text,
									  NULL, 0, NULL);
	if (query->utilityStmt != NULL)
		refuse_query("use SELECT INTO",
					 "The window has a result table of its own.",
					 "Leave INTO out.");
	if (query->hasModifyingCTE)
		refuse_query("use a data-modifying statement in WITH",
					 "The query can run more than once for a window.",
					 "Put a trigger on the result table instead.");
	if (isQueryUsingTempRelation(query))
		refuse_query("use a temporary table",
					 "It is run by a background worker.",
					 "Use a permanent or unlogged table.");
	check_output_names(query);
	return linitial(statements);
}

static Oid
create_query_view(Oid schema, const char *name, const char *text)
{
	ViewStmt *statement = makeNode(ViewStmt);
	OptionText source = {"query", text};
	ErrorContextCallback context = {error_context_stack, option_error_context,
									&source};
	Oid view;

	error_context_stack = &context;
	statement->query = parse_query(text)->stmt;
	statement->view =
		makeRangeVar(get_namespace_name(schema),
					 ChooseRelationName(name, NULL, "query", schema, false),
					 -1);
	view = DefineView(statement, text, 0, 0).objectId;
	error_context_stack = context.previous;
	CommandCounterIncrement();
	return view;
}

static Oid
create_table(Oid schema, const char *name, TupleDesc desc)
{
	char *table = quote_qualified_identifier(get_namespace_name(schema), name);
	StringInfo columns = makeStringInfo();

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		appendStringInfo(columns, "%s%s %s", i > 0 ? ", " : "",
						 quote_identifier(NameStr(column->attname)),
						 format_type_with_typemod(column->atttypid,
												  column->atttypmod));
		if (OidIsValid(column->attcollation))
			appendStringInfo(columns, " COLLATE %s",
							 generate_collation_name(column->attcollation));
	}

	/* Without a replica identity, publishing the table would forbid deletions. */
	api_execute("CREATE TABLE %s (%s); ALTER TABLE %s REPLICA IDENTITY FULL",
				table, columns->data, table);
	return get_relname_relid(name, schema);
}

/* A standby has no state, and shows the open windows that have been written. */
static Oid
create_live_view(Oid schema, const char *name, Oid result, TupleDesc desc)
{
	char *columns = table_sql_columns(desc);

	api_execute("CREATE VIEW %s AS SELECT %s FROM streamwin.open_rows(NULL::%s)"
				" UNION ALL SELECT %s FROM %s WHERE is_closed OR pg_catalog.pg_is_in_recovery()",
				quote_qualified_identifier(get_namespace_name(schema), name),
				columns, format_type_be_qualified(get_rel_type_id(result)),
				columns, table_sql_name(result));
	return get_relname_relid(name, schema);
}

static void
check_name(Oid schema, const char *name)
{
	static const char *const suffixes[] = {"", "_late", "_live"};

	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot create a window in a temporary schema"),
				errdetail("Its tables are written by a background worker."),
				errhint("Use another schema."));
	if (strlen(name) > MAX_NAME_LENGTH)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("window name \"%s\" is too long", name),
				errdetail("It must leave room for the suffixes _late and _live."),
				errhint("Use at most %zu bytes.", MAX_NAME_LENGTH));
	for (size_t i = 0; i < lengthof(suffixes); i++)
	{
		if (OidIsValid(get_relname_relid(psprintf("%s%s", name, suffixes[i]),
										 schema)))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
					errmsg("relation \"%s%s\" already exists", name,
						   suffixes[i]),
					errdetail("A window creates a result table, a late table and a live view."),
					errhint("Choose another name, or drop that relation."));
	}
}

/* Creates them, and notes them in a window_def row. */
void
window_create_relations(CatalogRow *window, text *qualified_name,
						const char *query)
{
	RangeVar *target =
		makeRangeVarFromNameList(textToQualifiedNameList(qualified_name));
	Oid schema = RangeVarGetAndCheckCreationNamespace(target, NoLock, NULL);
	const char *name = target->relname;
	Relation view;
	TupleDesc desc;
	Oid result;

	check_name(schema, name);
	view =
		relation_open(create_query_view(schema, name, query), AccessShareLock);
	desc = result_row_desc(RelationGetDescr(view));
	row_set(window, "query", ObjectIdGetDatum(RelationGetRelid(view)));
	relation_close(view, NoLock);

	result = create_table(schema, name, desc);
	api_execute("CREATE INDEX ON %s (window_start, window_end)",
				table_sql_name(result));
	row_set(window, "result", ObjectIdGetDatum(result));
	row_set(window, "late",
			ObjectIdGetDatum(create_table(schema, psprintf("%s_late", name),
										  late_row_desc())));
	row_set(window, "live",
			ObjectIdGetDatum(create_live_view(schema, psprintf("%s_live", name),
											  result, desc)));
}
