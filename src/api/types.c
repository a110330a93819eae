/*
 * types.c
 *	  Refusing changes to types whose values are in the log or in state.
 *
 * Enum values are stored by label and composite values by position; see
 * log/portable.c.  A new attribute reads as NULL, but changes a key's hash.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "api/ddl.h"
#include "plan/plan.h"

static bool
type_contains(Oid type, Oid part)
{
	type = getBaseType(type);
	if (type == part)
		return true;
	if (type < FirstGenbkiObjectId)
		return false;
	if (type_is_array(type))
		return type_contains(get_element_type(type), part);
	if (type_is_multirange(type))
		return type_contains(get_multirange_range(type), part);
	if (type_is_range(type))
		return type_contains(get_range_subtype(type), part);
	if (type_is_rowtype(type))
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < desc->natts; i++)
		{
			if (!TupleDescAttr(desc, i)->attisdropped &&
				type_contains(TupleDescAttr(desc, i)->atttypid, part))
				return true;
		}
	}
	return false;
}

typedef struct TypeUse
{
	Oid type;
	bool as_key; /* only grouping, sorting and DISTINCT count */
} TypeUse;

/* A target entry covers every value that can be grouped by or aggregated. */
static bool
computes_type(Node *node, TypeUse *use)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, computes_type, use, 0);
	if (IsA(node, TargetEntry) &&
		(!use->as_key || ((TargetEntry *) node)->ressortgroupref != 0) &&
		type_contains(exprType((Node *) ((TargetEntry *) node)->expr),
					  use->type))
		return true;
	return expression_tree_walker(node, computes_type, use);
}

static bool
captures_type(const CatalogRow *input, Oid type)
{
	CatalogRow *stream =
		catalog_row(STREAM_DEF, NULL, row_int(input, "stream_id"), ANY_KEY);
	List *names;
	List *listed;
	Datum *types;
	bool *gone;
	int n;

	if (stream == NULL)
		return false;
	names = row_strings(stream, "column_names");
	listed = row_strings(stream_options_row(stream), "columns");
	n = row_array(stream, "column_types", &types, &gone);
	for (int i = 0; i < n; i++)
	{
		bool captured = listed == NIL;
		ListCell *cell;

		if (gone[i])
			continue;
		foreach(cell, listed)
			captured |= strcmp(lfirst(cell), list_nth(names, i)) == 0;
		if (captured && type_contains(DatumGetObjectId(types[i]), type))
			return true;
	}
	return false;
}

static pg_noreturn void
refuse(Oid type, int64 window_id)
{
	ereport(
		ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		errmsg("cannot change type %s in that way", format_type_be(type)),
		errdetail("Window \"%s\" keeps values of it, in its backlog or its open windows.",
				  window_load((int32) window_id)->name),
		errhint("Drop the window first.  New labels can be added to an enum at any time."));
}

static void
check_streams(Oid type)
{
	ListCell *cell;

	foreach(cell, catalog_rows(WINDOW_INPUT, NULL, ANY_KEY))
	{
		if (captures_type(lfirst(cell), type))
			refuse(type, row_int(lfirst(cell), "window_id"));
	}
}

static void
check_query(int64 window_id, TypeUse use)
{
	List *relations;
	Query *query =
		plan_read_query(window_load((int32) window_id)->query, &relations);

	if (computes_type((Node *) query, &use))
		refuse(use.type, window_id);
}

static void
check_type(Oid type)
{
	ListCell *cell;

	check_streams(type);
	foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
		check_query(row_int(lfirst(cell), "id"), (TypeUse){type, false});
}

/* Reading a query takes locks, so only the table's own windows are asked. */
static void
check_row_type(Oid table)
{
	CatalogRow *stream = stream_row(table);
	Oid type = get_rel_type_id(table);
	ListCell *cell;

	check_streams(type);
	if (stream == NULL)
		return;
	foreach(cell, windows_reading((int32) row_int(stream, "id")))
		check_query(row_int(lfirst(cell), "window_id"), (TypeUse){type, true});
}

void
types_follow(Node *statement)
{
	AlterEnumStmt *alter_enum = (AlterEnumStmt *) statement;

	if (IsA(statement, AlterEnumStmt) && alter_enum->oldVal != NULL)
	{
		TypeName *name = makeTypeNameFromNameList(alter_enum->typeName);

		check_type(typenameTypeId(NULL, name));
	}
	if (ddl_commands(statement, AT_AddColumn) == NIL &&
		ddl_commands(statement, AT_DropColumn) == NIL &&
		ddl_commands(statement, AT_AlterColumnType) == NIL)
		return;
	if (((AlterTableStmt *) statement)->objtype == OBJECT_TYPE)
		check_type(get_rel_type_id(ddl_target(statement)));
	else
		check_row_type(ddl_target(statement));
}
