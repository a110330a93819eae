/*
 * export.c
 *	  Telling other servers how far a window has come.
 *
 * streamwin.export_table() gives a window a one-row table, which is published
 * with its results.  Logical replication keeps the order of changes, so a
 * subscriber sees each watermark after the rows that it stands for.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat/compat.h"
#include "sink/sink.h"

/*
 * The watermark table of a window, or InvalidOid if it is not exported.  It
 * goes by name, as replication does.  A stranger's table does not count, since
 * its triggers would run as the window's owner.
 */
Oid
export_find(const Window *window)
{
	HeapTuple tuple =
		SearchSysCache2(RELNAMENSP,
						CStringGetDatum(psprintf("%s_watermark", window->name)),
						ObjectIdGetDatum(get_rel_namespace(window->result)));
	Form_pg_class table;
	Oid relid = InvalidOid;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	table = (Form_pg_class) GETSTRUCT(tuple);
	if (get_attnum(table->oid, "streamwin_export") != InvalidAttrNumber &&
		object_ownercheck(RelationRelationId, window->result, table->relowner))
		relid = table->oid;
	ReleaseSysCache(tuple);
	return relid;
}

/* While correcting is set, a subscriber does not take deletions for retention. */
void
export_update(Oid relid, TimestampTz watermark, bool correcting)
{
	Oid types[] = {TIMESTAMPTZOID, BOOLOID};
	Datum values[] = {TimestampTzGetDatum(watermark), BoolGetDatum(correcting)};
	char *sql = psprintf("UPDATE %s SET watermark = $1, correcting = $2",
						 table_sql_name(relid));

	SPI_connect();
	SPI_execute_with_args(sql, lengthof(types), types, values, NULL, false, 0);
	SPI_finish();
}
