/*
 * triggers.c
 *	  Keeping a stream's triggers in place and firing.
 *
 * They are ordinary triggers, so that a dump has them, and PostgreSQL lets the
 * table's owner rename, disable, copy or drop them.  They are therefore known
 * by their conditions, not by their names.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "api/ddl.h"

#define FORM(tuple) ((Form_pg_trigger) GETSTRUCT((HeapTuple) (tuple)))

/* Copies of a table's pg_trigger rows; the table need not be locked. */
static List *
read_triggers(Oid table)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1,
							  &key);
	while ((tuple = systable_getnext(scan)) != NULL)
		triggers = lappend(triggers, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

static Node *
read_condition(HeapTuple trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	bool isnull;
	Datum stored = heap_getattr(trigger, Anum_pg_trigger_tgqual,
								RelationGetDescr(catalog), &isnull);

	table_close(catalog, AccessShareLock);
	return isnull ? NULL : stringToNode(TextDatumGetCString(stored));
}

static bool
is_capture_call(Node *node, Oid stream)
{
	FuncExpr *call = (FuncExpr *) node;

	return IsA(node, FuncExpr) && list_length(call->args) >= 2 &&
		   get_func_namespace(call->funcid) ==
			   get_rel_namespace(catalog_relid(STREAM_DEF)) &&
		   strncmp(get_func_name(call->funcid), "capture", 7) == 0 &&
		   get_typ_typrelid(exprType(lsecond(call->args))) == stream;
}

static bool
calls_capture(Node *node, Oid *stream)
{
	return node != NULL &&
		   (is_capture_call(node, *stream) ||
			expression_tree_walker(node, calls_capture, stream));
}

/* Those of a table's triggers that capture for a stream. */
static List *
capture_triggers(Oid table, Oid stream)
{
	List *triggers = read_triggers(table);
	ListCell *cell;

	foreach(cell, triggers)
	{
		if (!calls_capture(read_condition(lfirst(cell)), &stream))
			triggers = foreach_delete_current(triggers, cell);
	}
	return triggers;
}

/* ENABLE ALWAYS, whoever owns the table, and without firing event triggers. */
static void
arm(HeapTuple trigger)
{
	Relation catalog;

	if (FORM(trigger)->tgenabled == TRIGGER_FIRES_ALWAYS)
		return;
	catalog = table_open(TriggerRelationId, RowExclusiveLock);
	FORM(trigger)->tgenabled = TRIGGER_FIRES_ALWAYS;
	CatalogTupleUpdate(catalog, &trigger->t_self, trigger);
	table_close(catalog, RowExclusiveLock);
	CacheInvalidateRelcacheByRelid(FORM(trigger)->tgrelid);
	CommandCounterIncrement();
}

/* Makes a table's triggers with this function fire in every session. */
void
triggers_arm(Oid table, Oid function)
{
	ListCell *cell;

	foreach(cell, read_triggers(table))
	{
		if (FORM(lfirst(cell))->tgfoid == function)
			arm(lfirst(cell));
	}
}

static pg_noreturn void
refuse(Oid stream, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("stream \"%s\" could not count every row once",
				   get_rel_name(stream)),
			errdetail_internal("%s", detail), errhint("%s", hint));
}

static bool
disables(Node *statement, HeapTuple trigger)
{
	ListCell *cell;

	foreach(cell, list_concat(ddl_commands(statement, AT_DisableTrig),
							  ddl_commands(statement, AT_EnableReplicaTrig)))
	{
		if (namestrcmp(&FORM(trigger)->tgname,
					   lfirst_node(AlterTableCmd, cell)->name) == 0)
			return true;
	}
	return false;
}

/*
 * Loaders disable and enable ALL triggers without meaning ours, so that is
 * undone.  Returns whether the trigger had been disabled.
 */
static bool
keep_firing(HeapTuple trigger, Oid stream, Node *statement)
{
	bool disabled = FORM(trigger)->tgenabled == TRIGGER_DISABLED;

	if (FORM(trigger)->tgenabled != TRIGGER_FIRES_ALWAYS &&
		disables(statement, trigger))
		refuse(stream,
			   psprintf("It needs trigger \"%s\" to fire in every session.",
						NameStr(FORM(trigger)->tgname)),
			   "Stop a window with streamwin.pause_window, or the stream with streamwin.drop_stream.");
	arm(trigger);
	return disabled;
}

/* Is there one trigger for each event that needs one, and nothing else? */
static bool
are_complete(List *triggers, Oid stream)
{
	int needed = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE;
	int seen = 0;
	ListCell *cell;

	if (get_rel_relkind(stream) == RELKIND_PARTITIONED_TABLE)
		needed |= TRIGGER_TYPE_DELETE;
	foreach(cell, triggers)
	{
		Form_pg_trigger form = FORM(lfirst(cell));
		int events = form->tgtype & TRIGGER_TYPE_EVENT_MASK;

		if ((seen & events) != 0 || !TRIGGER_FOR_AFTER(form->tgtype) ||
			!is_capture_call(read_condition(lfirst(cell)), stream))
			return false;
		seen |= events;
	}
	return (needed & ~seen) == 0;
}

/* pg_restore --clean takes a stream apart, beginning with its triggers. */
static void
detach(const CatalogRow *stream)
{
	ereport(WARNING,
			errmsg("stream \"%s\" has lost a trigger and no longer counts rows",
				   get_rel_name(row_relid(stream, "relid"))),
			errhint("That is expected if a restore is replacing it."));
	stream_set_attached(stream, false);
}

static void
check_kind(Oid table, Oid stream)
{
	if (table == stream)
		return;
	if (!get_rel_relispartition(table))
		refuse(stream,
			   psprintf("Rows inserted into its inheritance child \"%s\" would not be seen.",
						get_rel_name(table)),
			   "Use declarative partitioning.");
	if (get_rel_relkind(table) == RELKIND_FOREIGN_TABLE)
		refuse(stream,
			   psprintf("Its partition \"%s\" is a foreign table, whose rows can come from elsewhere.",
						get_rel_name(table)),
			   "Use ordinary tables as partitions.");
}

/* Checks a table of the stream and all below it.  statement may be NULL. */
void
triggers_check(const CatalogRow *stream, Oid table, Node *statement)
{
	Oid relid = row_relid(stream, "relid");
	bool were_disabled = false;
	ListCell *member;
	ListCell *cell;

	if (!row_isnull(stream, "upstream"))
		return;

	foreach(member, find_all_inheritors(table, NoLock, NULL))
	{
		List *triggers;

		/* A new or detached partition leaves the others as they were. */
		if (get_rel_relispartition(lfirst_oid(member)) && statement != NULL &&
			!ddl_has_locked(lfirst_oid(member)))
			continue;
		check_kind(lfirst_oid(member), relid);
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			continue;
		triggers = capture_triggers(lfirst_oid(member), relid);
		if (!are_complete(triggers, relid))
		{
			if (statement == NULL || !IsA(statement, DropStmt) ||
				!session_loads_dump())
				refuse(relid,
					   psprintf("Table \"%s\" must have the triggers that streamwin.create_stream made, and no copies of them.",
								get_rel_name(lfirst_oid(member))),
					   "To remove them, use streamwin.drop_stream.");
			detach(stream);
			return;
		}
		foreach(cell, triggers)
			were_disabled |= keep_firing(lfirst(cell), relid, statement);
	}
	if (were_disabled)
		ereport(NOTICE,
				errmsg("the triggers of stream \"%s\" stay enabled",
					   get_rel_name(relid)),
				errdetail("Without them, its windows would miss rows."));
}

/* Also those that a copy of the table's schema has brought along. */
void
triggers_drop(Oid stream)
{
	ListCell *cell;

	foreach(cell, capture_triggers(stream, stream))
	{
		ObjectAddress address;

		ObjectAddressSet(address, TriggerRelationId, FORM(lfirst(cell))->oid);
		performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	}
	CommandCounterIncrement();
}
