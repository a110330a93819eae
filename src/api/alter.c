/*
 * alter.c
 *	  The event trigger that follows DDL.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "storage/lmgr.h"

#include "api/ddl.h"
#include "shmem/registry.h"

SQL_FUNCTION(streamwin_after_alter);

/* Whatever changes a relation's definition takes at least this lock. */
bool
ddl_has_locked(Oid relid)
{
	return CheckRelationOidLockedByMe(relid, ShareUpdateExclusiveLock, true);
}

/* The relation that a command has created or changed, or InvalidOid. */
Oid
ddl_target(Node *statement)
{
	RangeVar *name = NULL;

	if (IsA(statement, AlterTableStmt))
		name = ((AlterTableStmt *) statement)->relation;
	else if (IsA(statement, CreateForeignTableStmt))
		name = ((CreateStmt *) statement)->relation;
	else if (IsA(statement, CreateTrigStmt))
		name = ((CreateTrigStmt *) statement)->relation;
	else if (IsA(statement, RenameStmt) &&
			 (((RenameStmt *) statement)->renameType == OBJECT_COLUMN ||
			  ((RenameStmt *) statement)->renameType == OBJECT_ATTRIBUTE))
		name = ((RenameStmt *) statement)->relation;
	else if (IsA(statement, ViewStmt) && ((ViewStmt *) statement)->replace)
		name = ((ViewStmt *) statement)->view;
	else if (IsA(statement, RuleStmt) &&
			 ((RuleStmt *) statement)->event == CMD_SELECT)
		name = ((RuleStmt *) statement)->relation;
	return name != NULL ? RangeVarGetRelid(name, NoLock, true) : InvalidOid;
}

/* The subcommands of one type, if the command is an ALTER TABLE that ran. */
List *
ddl_commands(Node *statement, AlterTableType type)
{
	List *commands = NIL;
	ListCell *cell;

	if (statement == NULL || !IsA(statement, AlterTableStmt))
		return NIL;
	foreach(cell, ((AlterTableStmt *) statement)->cmds)
	{
		if (lfirst_node(AlterTableCmd, cell)->subtype == type)
			commands = lappend(commands, lfirst(cell));
	}
	return commands != NIL && OidIsValid(ddl_target(statement)) ? commands :
																  NIL;
}

static bool
can_matter(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterEnumStmt:
		case T_AlterTableStmt:
		case T_CreateForeignTableStmt:
		case T_CreateSchemaStmt:
		case T_CreateStmt:
		case T_CreateTrigStmt:
		case T_DropOwnedStmt:
		case T_DropStmt:
		case T_RenameStmt:
		case T_RuleStmt:
		case T_ViewStmt:
			return true;
		default:
			return false;
	}
}

static void
follow_streams(Node *statement)
{
	ListCell *cell;

	foreach(cell, catalog_rows(STREAM_DEF, NULL, ANY_KEY))
	{
		CatalogRow *stream = lfirst(cell);
		Oid relid = row_relid(stream, "relid");

		if (!ddl_has_locked(relid) ||
			!stream_is_attached((int32) row_int(stream, "id")))
			continue;
		columns_follow(stream, statement);
		triggers_check(stream, relid, statement);
	}
}

Datum
streamwin_after_alter(PG_FUNCTION_ARGS)
{
	Node *statement;
	Oid target;
	ListCell *cell;

	if (registry == NULL || !CALLED_AS_EVENT_TRIGGER(fcinfo) || IsBinaryUpgrade)
		PG_RETURN_VOID();
	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	if (!can_matter(statement) || !catalog_exists() ||
		catalog_row(STREAM_ATTACHED, NULL, ANY_KEY, ANY_KEY) == NULL)
		PG_RETURN_VOID();

	target = ddl_target(statement);
	follow_streams(statement);
	partitions_follow(statement);
	types_follow(statement);
	if (IsA(statement, ViewStmt) || IsA(statement, RuleStmt))
		outputs_check_view(target);
	foreach(cell, catalog_rows(WINDOW_DEF, NULL, ANY_KEY))
		outputs_follow(lfirst(cell), statement, target);
	PG_RETURN_VOID();
}
