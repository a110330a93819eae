/*
 * utility.c
 *	  The commands that no event trigger sees, and that concern workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "api/api.h"
#include "worker/worker.h"

static ProcessUtility_hook_type previous_utility_hook;

static const char *
option_value(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, name) == 0 && option->arg != NULL)
			return defGetString(option);
	}
	return NULL;
}

/* The database that a command needs to have to itself, or NULL. */
static const char *
exclusive_database(Node *statement)
{
	const char *template;

	switch (nodeTag(statement))
	{
		case T_DropdbStmt:
			return ((DropdbStmt *) statement)->dbname;
		case T_RenameStmt:
			return ((RenameStmt *) statement)->renameType == OBJECT_DATABASE ?
					   ((RenameStmt *) statement)->subname :
					   NULL;
		case T_AlterDatabaseStmt:
			return option_value(((AlterDatabaseStmt *) statement)->options,
								"tablespace") ?
					   ((AlterDatabaseStmt *) statement)->dbname :
					   NULL;
		case T_CreatedbStmt:
			template =
				option_value(((CreatedbStmt *) statement)->options, "template");
			return template != NULL ? template : "template1";
		default:
			return NULL;
	}
}

static bool
may_copy_template(Oid database)
{
	HeapTuple role = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	HeapTuple template =
		SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool allowed = role != NULL && template != NULL &&
				   ((Form_pg_authid) GETSTRUCT(role))->rolcreatedb &&
				   ((Form_pg_database) GETSTRUCT(template))->datistemplate;

	if (role != NULL)
		ReleaseSysCache(role);
	if (template != NULL)
		ReleaseSysCache(template);
	return allowed;
}

/* Only for a caller whom the command itself will not turn away. */
static void
stop_workers_for(Node *statement)
{
	const char *name = exclusive_database(statement);
	Oid database = name != NULL ? get_database_oid(name, true) : InvalidOid;

	if (OidIsValid(database) &&
		(object_ownercheck(DatabaseRelationId, database, GetUserId()) ||
		 (IsA(statement, CreatedbStmt) && may_copy_template(database))))
		launcher_stop_workers(database);
}

/* A database that may have work now, though no backend in it has said so. */
static const char *
database_to_visit(Node *statement)
{
	const char *template;

	if (IsA(statement, AlterDatabaseStmt))
		return ((AlterDatabaseStmt *) statement)->dbname;
	if (!IsA(statement, CreatedbStmt))
		return NULL;
	template = option_value(((CreatedbStmt *) statement)->options, "template");
	return template != NULL && strcmp(template, "template0") != 0 ?
			   ((CreatedbStmt *) statement)->dbname :
			   NULL;
}

static void
process_utility(PlannedStmt *planned, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *dest,
				QueryCompletion *completion)
{
	Node *statement = planned->utilityStmt;
	const char *to_visit = database_to_visit(statement);
	bool ends_prepared =
		IsA(statement, TransactionStmt) &&
		((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED;

	stop_workers_for(statement);
	(previous_utility_hook ?
		 previous_utility_hook :
		 standard_ProcessUtility)(planned, text, read_only_tree, context,
								  params, environment, dest, completion);
	if (ends_prepared && catalog_exists())
		registry_wake();
	if (to_visit != NULL)
	{
		CommandCounterIncrement();
		registry_visit_at_commit(get_database_oid(to_visit, true));
	}
}

void
utility_init(void)
{
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
