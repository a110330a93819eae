/*
 * outputs.c
 *	  Following changes to the tables and views that make up a window.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "commands/tablecmds.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"
#include "engine/engine.h"
#include "sink/sink.h"

const char *const window_parts[NUM_WINDOW_PARTS] = {"result", "query", "late",
													"live"};

static pg_noreturn void
refuse(const CatalogRow *window, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("window \"%s\" could not go on after this change",
				   get_rel_name(row_relid(window, "result"))),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

static void
carry_owner(const CatalogRow *window, Oid owner)
{
	for (int i = 0; i < NUM_WINDOW_PARTS; i++)
	{
		ATExecChangeOwner(row_relid(window, window_parts[i]), owner, false,
						  AccessExclusiveLock);
		CommandCounterIncrement();
	}
}

static void
carry_rename(Oid view, const RenameStmt *rename)
{
	RenameStmt copy = *rename;

	if (get_attnum(view, rename->subname) == InvalidAttrNumber)
		return;
	copy.relation = makeRangeVar(get_namespace_name(get_rel_namespace(view)),
								 get_rel_name(view), -1);
	renameatt(&copy);
	CommandCounterIncrement();
}

static void
check_columns(const CatalogRow *window, const char *part, TupleDesc needed)
{
	Oid relid = row_relid(window, part);

	for (int i = 0; i < needed->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(needed, i);
		AttrNumber attnum = get_attnum(relid, NameStr(column->attname));

		if (attnum <= 0 || get_atttype(relid, attnum) != column->atttypid)
			refuse(window,
				   psprintf("It needs column \"%s\" in \"%s\".",
							NameStr(column->attname), get_rel_name(relid)),
				   "Only the query's own columns can be renamed, and only in the result table.");
	}
}

static void
check_all_columns(const CatalogRow *window)
{
	Relation query = relation_open(row_relid(window, "query"), AccessShareLock);
	TupleDesc written = result_row_desc(RelationGetDescr(query));

	check_columns(window, "result", written);
	check_columns(window, "live", written);
	check_columns(window, "late", late_row_desc());
	relation_close(query, NoLock);
}

static void
check_table(const CatalogRow *window, const char *part)
{
	Relation rel;

	if (!ddl_has_locked(row_relid(window, part)))
		return;
	rel = relation_open(row_relid(window, part), NoLock);
	if (!RelationIsPermanent(rel))
		refuse(window,
			   psprintf("A crash would empty \"%s\", and its rows are written only once.",
						RelationGetRelationName(rel)),
			   "Keep the table logged.");
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		if (rel->trigdesc->triggers[i].tgdeferrable)
			refuse(window,
				   psprintf("A deferrable constraint or trigger on \"%s\" would run after the worker has given up the owner's identity.",
							RelationGetRelationName(rel)),
				   "Make it NOT DEFERRABLE.");
	}
	relation_close(rel, NoLock);
}

static bool
is_part(const CatalogRow *window, Oid relid)
{
	for (int i = 0; i < NUM_WINDOW_PARTS; i++)
	{
		if (row_relid(window, window_parts[i]) == relid)
			return true;
	}
	return false;
}

void
outputs_follow(const CatalogRow *window, Node *statement, Oid target)
{
	/* A foreign key puts triggers on a table that the command does not name. */
	check_table(window, "result");
	check_table(window, "late");
	if (!is_part(window, target))
		return;

	if (ddl_commands(statement, AT_ChangeOwner) != NIL)
		carry_owner(window, relation_owner(target));
	if (IsA(statement, RenameStmt) && target == row_relid(window, "result"))
	{
		carry_rename(row_relid(window, "query"), (RenameStmt *) statement);
		carry_rename(row_relid(window, "live"), (RenameStmt *) statement);
	}
	if (IsA(statement, RenameStmt) ||
		ddl_commands(statement, AT_DropColumn) != NIL ||
		ddl_commands(statement, AT_AlterColumnType) != NIL)
		check_all_columns(window);
}

static Oid
relation_of_rule(Oid rule)
{
	Relation catalog = table_open(RewriteRelationId, AccessShareLock);
	HeapTuple tuple =
		get_catalog_object_by_oid(catalog, Anum_pg_rewrite_oid, rule);

	table_close(catalog, AccessShareLock);
	return tuple != NULL ? ((Form_pg_rewrite) GETSTRUCT(tuple))->ev_class :
						   InvalidOid;
}

/* A view and all those built on it, found without locking any. */
static List *
with_dependent_views(Oid view)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *views = list_make1_oid(view);

	for (int i = 0; i < list_length(views); i++)
	{
		ScanKeyData keys[2];
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber,
					F_OIDEQ, ObjectIdGetDatum(RelationRelationId));
		ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber,
					F_OIDEQ, ObjectIdGetDatum(list_nth_oid(views, i)));
		scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL,
								  2, keys);
		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Form_pg_depend form = (Form_pg_depend) GETSTRUCT(tuple);

			if (form->classid == RewriteRelationId)
				views = list_append_unique_oid(views,
											   relation_of_rule(form->objid));
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return views;
}

/* Is the view, or was it, on the way from one of the window's streams? */
static bool
carries_stream(const Window *window, Oid view)
{
	List *in_view;
	List *in_query;
	ListCell *cell;

	plan_read_query(view, &in_view);
	plan_read_query(window->query, &in_query);
	foreach(cell, window->streams)
	{
		Oid relid = stream_load(lfirst_int(cell), CURRENT_VERSION)->relid;

		if (list_member_oid(in_view, relid) || !list_member_oid(in_query, relid))
			return true;
	}
	return false;
}

/* A view has been replaced, which is harmless only in a lookup. */
void
outputs_check_view(Oid view)
{
	List *views = OidIsValid(view) ? with_dependent_views(view) : NIL;
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
	{
		if (list_member_oid(views, row_relid(lfirst(cell), "query")) &&
			carries_stream(window_from_row(lfirst(cell)), view))
			refuse(lfirst(cell),
				   psprintf("It reads a stream through view \"%s\", and its open windows were computed with the old definition.",
							get_rel_name(view)),
				   "Create another view, and give the window a new query with streamwin.alter_window.");
	}
}
