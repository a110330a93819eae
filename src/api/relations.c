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
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "commands/comment.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "executor/spi.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "api/api.h"
#include "catalog/expression.h"
#include "engine/engine.h"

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

static char *
column_definition(Form_pg_attribute column)
{
	return psprintf("%s %s%s%s", quote_identifier(NameStr(column->attname)),
					format_type_with_typemod(column->atttypid,
											 column->atttypmod),
					OidIsValid(column->attcollation) ? " COLLATE " : "",
					OidIsValid(column->attcollation) ?
						generate_collation_name(column->attcollation) :
						"");
}

static char *
column_definitions(TupleDesc desc)
{
	StringInfo columns = makeStringInfo();

	for (int i = 0; i < desc->natts; i++)
		appendStringInfo(columns, "%s%s", i > 0 ? ", " : "",
						 column_definition(TupleDescAttr(desc, i)));
	return columns->data;
}

static Oid
create_table(Oid schema, const char *name, TupleDesc desc)
{
	char *table = quote_qualified_identifier(get_namespace_name(schema), name);

	/* Without a replica identity, publishing the table would forbid deletions. */
	api_execute("CREATE TABLE %s (%s); ALTER TABLE %s REPLICA IDENTITY FULL",
				table, column_definitions(desc), table);
	return get_relname_relid(name, schema);
}

/* A standby has no state, and shows the open windows that have been written. */
static Oid
define_live_view(Oid schema, const char *name, Oid result, TupleDesc desc)
{
	api_execute(
		"CREATE OR REPLACE VIEW %s AS SELECT * FROM streamwin.open_rows('%u') AS open (%s)"
		" UNION ALL SELECT %s FROM %s WHERE is_closed OR pg_catalog.pg_is_in_recovery()",
		quote_qualified_identifier(get_namespace_name(schema), name), result,
		column_definitions(desc), table_sql_columns(desc),
		table_sql_name(result));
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

static void
set_comment(Oid relid, const char *column, const char *comment)
{
	CreateComments(relid, RelationRelationId,
				   column != NULL ? get_attnum(relid, column) : 0, comment);
}

/* BI tools show these.  They name nothing that could be renamed or altered. */
static void
describe_relations(const CatalogRow *window)
{
	Oid result = row_relid(window, "result");
	Oid late = row_relid(window, "late");
	Oid live = row_relid(window, "live");
	ListCell *cell;

	set_comment(result, NULL,
				psprintf("results of a streamwin %s window",
						 row_string(window, "kind")));
	set_comment(live, NULL,
				"results of a streamwin window, with those still open");
	set_comment(late, NULL, "rows that missed a streamwin window, and why");
	set_comment(late, "reason", "late, partly_late, no_time or error");
	set_comment(late, "watermark", "the watermark before the row's transaction");
	foreach(cell, list_make2_oid(result, live))
	{
		set_comment(lfirst_oid(cell), "window_start", "when the window starts");
		set_comment(lfirst_oid(cell), "window_end", "when the window ends");
		set_comment(lfirst_oid(cell), "is_closed",
					"false while the watermark has not reached the window's end");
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
	Oid late;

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
	late = create_table(schema, psprintf("%s_late", name), late_row_desc());
	api_execute("CREATE INDEX ON %s USING brin (event_time) WITH (autosummarize)",
				table_sql_name(late));

	/* So that a repair does not read the late rows of all earlier ones. */
	api_execute("CREATE INDEX ON %s (event_time) WHERE repaired_at IS NULL",
				table_sql_name(late));
	row_set(window, "late", ObjectIdGetDatum(late));
	row_set(window, "live",
			ObjectIdGetDatum(define_live_view(schema, psprintf("%s_live", name),
											  result, desc)));
	describe_relations(window);

	/* The newest windows are read most, and are those that statistics lack. */
	api_execute("ALTER TABLE %s SET (autovacuum_analyze_scale_factor = 0.02)",
				table_sql_name(result));
}

static TupleDesc
columns_of(Oid relid)
{
	Relation rel = relation_open(relid, AccessShareLock);
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(rel));

	relation_close(rel, NoLock);
	return desc;
}

/* Dashboards keep working, because no column is ever dropped or retyped. */
static void
provide_column(Oid result, Form_pg_attribute column)
{
	AttrNumber attnum = get_attnum(result, NameStr(column->attname));
	Oid type;
	int32 typmod;
	Oid collation;

	if (attnum == InvalidAttrNumber)
	{
		api_execute("ALTER TABLE %s ADD %s", table_sql_name(result),
					column_definition(column));
		return;
	}
	get_atttypetypmodcoll(result, attnum, &type, &typmod, &collation);
	if (type != column->atttypid || (typmod >= 0 && typmod != column->atttypmod))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("new query cannot change the type of column \"%s\"",
					   NameStr(column->attname)),
				errdetail("It is %s, and would become %s.",
						  format_type_with_typemod(type, typmod),
						  format_type_with_typemod(column->atttypid,
												   column->atttypmod)),
				errhint("Cast it to the old type, or give it a new name."));
}

static TupleDesc
with_column(TupleDesc desc, TupleDesc from, const char *name)
{
	TupleDesc longer = CreateTemplateTupleDesc(desc->natts + 1);

	for (int i = 1; i <= desc->natts; i++)
		TupleDescCopyEntry(longer, (AttrNumber) i, desc, (AttrNumber) i);
	TupleDescCopyEntry(longer, (AttrNumber) longer->natts, from,
					   (AttrNumber) SPI_fnumber(from, name));
	return longer;
}

/* Gives a window a new query view, and its other relations any new columns. */
void
window_replace_query(CatalogRow *row, const char *query)
{
	Window *window = window_from_row(row);
	Oid schema = get_rel_namespace(window->query);
	TupleDesc live = columns_of(window->live);
	int old_natts = live->natts;
	ObjectAddress old = {RelationRelationId, window->query};
	TupleDesc desc;
	Oid view;

	LockRelationOid(window->live, AccessExclusiveLock);
	performDeletion(&old, DROP_RESTRICT, 0);
	CommandCounterIncrement();
	view = create_query_view(schema, window->name, query);
	ATExecChangeOwner(view, relation_owner(window->result), false,
					  AccessExclusiveLock);
	row_set(row, "query", ObjectIdGetDatum(view));
	catalog_store(row);

	desc = columns_of(view);
	for (int i = 0; i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		provide_column(window->result, TupleDescAttr(desc, i));
		if (get_attnum(window->live, name) == InvalidAttrNumber)
			live = with_column(live, columns_of(window->result), name);
	}
	if (live->natts > old_natts)
		define_live_view(get_rel_namespace(window->live),
						 get_rel_name(window->live), window->result, live);
}
