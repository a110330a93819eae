/*
 * identity.c
 *	  Running a window's code as its owner, under the settings it was made with.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "engine/engine.h"

/* Those that can change what a query returns, and that any user can set. */
static const char *const pinned_settings[] = {
	"search_path",
	"DateStyle",
	"IntervalStyle",
	"extra_float_digits",
	"bytea_output",
	"lc_monetary",
	"lc_numeric",
	"lc_time",
	"default_text_search_config",
	"timezone_abbreviations",
	"array_nulls",
	"transform_null_equals",
	"xmlbinary",
	"xmloption",
	"streamwin.enable_incremental",
	"streamwin.enable_kernels",
};

Oid
relation_owner(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Or a live view's reader could shadow the owner's tables and types. */
static char *
with_temp_last(const char *path)
{
	List *schemas;
	StringInfo result = makeStringInfo();
	ListCell *cell;

	SplitIdentifierString(pstrdup(path), ',', &schemas);
	foreach(cell, schemas)
	{
		if (strcmp(lfirst(cell), "pg_temp") != 0)
			appendStringInfo(result, "%s, ", quote_identifier(lfirst(cell)));
	}
	appendStringInfoString(result, "pg_temp");
	return result->data;
}

/* Names and values in turn, to be stored with a new window. */
List *
identity_current_settings(const char *timezone)
{
	List *settings = list_make2("TimeZone", pstrdup(timezone));

	for (size_t i = 0; i < lengthof(pinned_settings); i++)
	{
		const char *name = pinned_settings[i];
		const char *value = GetConfigOption(name, false, false);

		settings = lappend(settings, pstrdup(name));
		settings = lappend(settings, strcmp(name, "search_path") == 0 ?
										 with_temp_last(value) :
										 pstrdup(value));
	}
	return settings;
}

/* Whoever owned the query or the late table could run code as the owner. */
static Oid
window_owner(const Window *window)
{
	Oid owner = relation_owner(window->result);
	Oid stray =
		relation_owner(window->query) != owner ? window->query : window->late;

	if (relation_owner(stray) != owner)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("\"%s\" and window \"%s\" have different owners",
					   get_rel_name(stray), window->name),
				errhint("Give them the same owner with ALTER TABLE."));
	return owner;
}

static void
pin(const char *name, const char *value)
{
	if (strcmp(GetConfigOption(name, false, false), value) != 0)
		set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
}

/* Aborting the transaction restores the old identity too. */
static void
switch_user(Oid user, Identity *saved)
{
	GetUserIdAndSecContext(&saved->user, &saved->security_context);
	SetUserIdAndSecContext(user, saved->security_context |
									 SECURITY_RESTRICTED_OPERATION);
	saved->guc_level = NewGUCNestLevel();
	pin("standard_conforming_strings", "on");
}

/* The path in force was another role's choice, and must not pick the code. */
void
identity_become(Oid user, Identity *saved)
{
	switch_user(user, saved);
	pin("search_path", "pg_catalog, pg_temp");
}

void
identity_assume(const Window *window, Identity *saved)
{
	switch_user(window_owner(window), saved);
	for (int i = 0; i + 1 < list_length(window->settings); i += 2)
		pin(list_nth(window->settings, i), list_nth(window->settings, i + 1));
}

void
identity_restore(const Identity *saved)
{
	AtEOXact_GUC(false, saved->guc_level);
	SetUserIdAndSecContext(saved->user, saved->security_context);
}
