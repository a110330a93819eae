/*
 * identity.c
 *	  Running a window's code as its owner, under the settings it was made with.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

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

/* Names and values in turn, to be stored with a new window. */
List *
identity_current_settings(const char *timezone)
{
	List *settings = list_make2("TimeZone", pstrdup(timezone));

	for (size_t i = 0; i < lengthof(pinned_settings); i++)
	{
		settings = lappend(settings, pstrdup(pinned_settings[i]));
		settings =
			lappend(settings,
					pstrdup(GetConfigOption(pinned_settings[i], false, false)));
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

/* Aborting the transaction restores the old identity too. */
void
identity_become(Oid user, Identity *saved)
{
	GetUserIdAndSecContext(&saved->user, &saved->security_context);
	SetUserIdAndSecContext(user, saved->security_context |
									 SECURITY_RESTRICTED_OPERATION);
	saved->guc_level = NewGUCNestLevel();
}

void
identity_assume(const Window *window, Identity *saved)
{
	identity_become(window_owner(window), saved);
	for (int i = 0; i + 1 < list_length(window->settings); i += 2)
	{
		const char *name = list_nth(window->settings, i);
		const char *value = list_nth(window->settings, i + 1);

		if (strcmp(GetConfigOption(name, false, false), value) != 0)
			set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
							  GUC_ACTION_SAVE, true, 0, false);
	}
}

void
identity_restore(const Identity *saved)
{
	AtEOXact_GUC(false, saved->guc_level);
	SetUserIdAndSecContext(saved->user, saved->security_context);
}
