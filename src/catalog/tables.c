/*
 * tables.c
 *	  Finding, scanning and changing the extension's own tables.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "commands/sequence.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/tables.h"
#include "compat/compat.h"
#include "shmem/registry.h"

static const char *const table_names[NUM_CATALOG_TABLES] = {
	[STREAM_DEF] = "stream_def",
	[STREAM_OPTIONS] = "stream_options",
	[STREAM_ATTACHED] = "stream_attached",
	[WINDOW_DEF] = "window_def",
	[WINDOW_INPUT] = "window_input",
	[WINDOW_PROGRESS] = "window_progress",
	[WINDOW_TALLY] = "window_tally",
	[WINDOW_REPAIR] = "window_repair",
	[LOG_COMMIT] = "log_commit",
	[LOG_PREPARED] = "log_prepared",
	[BLOB_CHUNK] = "blob_chunk",
};

static const char *const sequence_names[NUM_CATALOG_SEQUENCES] = {
	[OBJECT_IDS] = "object_ids",
	[COMMIT_NUMBERS] = "commit_numbers",
	[BLOB_IDS] = "blob_ids",
};

static struct
{
	bool valid;
	Oid schema;
	Oid tables[NUM_CATALOG_TABLES];
	Oid sequences[NUM_CATALOG_SEQUENCES];
} known;

/* The objects come and go together, so watching one table is enough. */
static void
forget_objects(Datum arg, Oid relid)
{
	if (!OidIsValid(relid) || relid == known.tables[STREAM_DEF])
		known.valid = false;
}

/* Is the extension installed in this database? */
bool
catalog_exists(void)
{
	static bool watching;

	if (known.valid)
		return true;

	registry_require();
	if (!watching)
		CacheRegisterRelcacheCallback(forget_objects, 0);
	watching = true;

	/* Without the extension, anyone could own tables with these names. */
	if (!OidIsValid(get_extension_oid("streamwin", true)))
		return false;

	known.schema = get_namespace_oid("streamwin", true);
	for (int i = 0; i < NUM_CATALOG_TABLES; i++)
		known.tables[i] = get_relname_relid(table_names[i], known.schema);
	for (int i = 0; i < NUM_CATALOG_SEQUENCES; i++)
		known.sequences[i] = get_relname_relid(sequence_names[i], known.schema);
	known.valid = OidIsValid(known.tables[STREAM_DEF]);
	return known.valid;
}

/*
 * Keeps the extension from being dropped, for a worker's transaction.  Returns
 * false, instead of waiting, if that is happening or has happened.
 */
bool
catalog_try_lock(void)
{
	for (int i = 0; i < NUM_CATALOG_TABLES; i++)
	{
		if (!catalog_exists() ||
			!ConditionalLockRelationOid(known.tables[i], AccessShareLock))
			return false;
	}
	return catalog_exists();
}

static void
require_catalog(void)
{
	if (!catalog_exists())
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"streamwin\" is not installed in schema \"streamwin\""));
}

Oid
catalog_relid(CatalogTable table)
{
	require_catalog();
	return known.tables[table];
}

Oid
catalog_function(const char *name, int nargs, const Oid *argtypes)
{
	require_catalog();
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
						   CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(argtypes, nargs)),
						   ObjectIdGetDatum(known.schema));
}

int64
catalog_nextval(CatalogSequence sequence)
{
	require_catalog();
	return nextval_internal(known.sequences[sequence], false);
}

/* Only meaningful for a sequence that backends do not cache. */
int64
catalog_lastval(CatalogSequence sequence)
{
	Oid user;
	int context;
	Datum value;

	require_catalog();
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID,
						   context | SECURITY_LOCAL_USERID_CHANGE);
	value = DirectFunctionCall1(pg_sequence_last_value,
								ObjectIdGetDatum(known.sequences[sequence]));
	SetUserIdAndSecContext(user, context);
	return DatumGetInt64(value);
}

static Relation
open_primary_key(Relation table, LOCKMODE mode)
{
	if (!table->rd_indexvalid)
		list_free(RelationGetIndexList(table));
	return index_open(table->rd_pkindex, mode);
}

/*
 * Scans in key order the rows whose first key column equals prefix and whose
 * next is at least from.  With prefix ANY_KEY, from bounds the first column.
 * A NULL snapshot sees all that has committed, at any isolation level.
 */
void
catalog_scan_begin(CatalogScan *scan, CatalogTable table, Snapshot snapshot,
				   int64 prefix, int64 from)
{
	ScanKeyData keys[2];
	int nkeys = 0;

	if (prefix != ANY_KEY)
		ScanKeyInit(&keys[nkeys++], 1, BTEqualStrategyNumber, F_INT8EQ,
					Int64GetDatum(prefix));
	if (from != ANY_KEY)
	{
		ScanKeyInit(&keys[nkeys], (AttrNumber) (nkeys + 1),
					BTGreaterEqualStrategyNumber, F_INT8GE,
					Int64GetDatum(from));
		nkeys++;
	}

	scan->table = table_open(catalog_relid(table), AccessShareLock);
	scan->index = open_primary_key(scan->table, AccessShareLock);
	scan->snapshot =
		RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	scan->visible_xmin = InvalidTransactionId;
	scan->scan =
		systable_beginscan_ordered(scan->table, scan->index,
								   table == BLOB_CHUNK ? SnapshotAny :
														 scan->snapshot,
								   nkeys, keys);
}

/*
 * Testing a row sets a hint bit, and a chunk has a page to itself, so reading
 * the log would dirty all of it, and with checksums copy it to the WAL.  But
 * the rows that one other transaction inserted, if none has deleted them, are
 * all visible or all invisible.
 */
static bool
is_visible(CatalogScan *scan, HeapTupleHeader row)
{
	TransactionId xmin = HeapTupleHeaderGetRawXmin(row);

	if (xmin == scan->visible_xmin && (row->t_infomask & HEAP_XMAX_INVALID))
		return true;
	if (!table_tuple_satisfies_snapshot(scan->table, scan->scan->slot,
										scan->snapshot))
		return false;
	if (!TransactionIdIsCurrentTransactionId(xmin))
		scan->visible_xmin = xmin;
	return true;
}

HeapTuple
catalog_scan_next(CatalogScan *scan)
{
	HeapTuple tuple;

	do
		tuple = systable_getnext_ordered(scan->scan, ForwardScanDirection);
	while (tuple != NULL && scan->scan->iscan->xs_snapshot == SnapshotAny &&
		   !is_visible(scan, tuple->t_data));
	return tuple;
}

void
catalog_scan_end(CatalogScan *scan)
{
	systable_endscan_ordered(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, AccessShareLock);
	table_close(scan->table, AccessShareLock);
}

/* The writers' path: inserts a row whose key is known to be new. */
void
catalog_append(CatalogTable table, Datum *values, bool *nulls)
{
	Relation rel = table_open(catalog_relid(table), RowExclusiveLock);
	Relation index = open_primary_key(rel, RowExclusiveLock);
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);

	simple_heap_insert(rel, tuple);
	index_insert(index, values, nulls, &tuple->t_self, rel, UNIQUE_CHECK_NO,
				 false, NULL);
	heap_freetuple(tuple);
	index_close(index, NoLock);
	table_close(rel, NoLock);
}

static CatalogRow *
make_row(CatalogTable table, Relation rel)
{
	CatalogRow *row = palloc(sizeof(CatalogRow));
	int natts = RelationGetNumberOfAttributes(rel);

	row->table = table;
	row->desc = CreateTupleDescCopy(RelationGetDescr(rel));
	row->values = palloc0(natts * sizeof(Datum));
	row->nulls = memset(palloc(natts), true, natts);
	ItemPointerSetInvalid(&row->tid);
	return row;
}

/* Detoasts at once: the snapshot may be gone when a column is read. */
static CatalogRow *
copy_row(CatalogTable table, Relation rel, HeapTuple tuple)
{
	CatalogRow *row = make_row(table, rel);

	heap_deform_tuple(heap_copytuple(tuple), RelationGetDescr(rel), row->values,
					  row->nulls);
	for (int i = 0; i < row->desc->natts; i++)
	{
		if (!row->nulls[i] && TupleDescAttr(row->desc, i)->attlen == -1)
			row->values[i] = PointerGetDatum(PG_DETOAST_DATUM(row->values[i]));
	}
	row->tid = tuple->t_self;
	return row;
}

/* The rows whose first column is key, or all of them, in key order. */
List *
catalog_rows(CatalogTable table, Snapshot snapshot, int64 key)
{
	CatalogScan scan;
	HeapTuple tuple;
	List *rows = NIL;

	catalog_scan_begin(&scan, table, snapshot, key, ANY_KEY);
	while ((tuple = catalog_scan_next(&scan)) != NULL)
		rows = lappend(rows, copy_row(table, scan.table, tuple));
	catalog_scan_end(&scan);
	return rows;
}

/* The rows with this id or OID in a column that has no index. */
List *
catalog_rows_where(CatalogTable table, const char *column, Datum value)
{
	int attnum = get_attnum(catalog_relid(table), column);
	CatalogScan scan;
	HeapTuple tuple;
	List *rows = NIL;

	catalog_scan_begin(&scan, table, NULL, ANY_KEY, ANY_KEY);
	while ((tuple = catalog_scan_next(&scan)) != NULL)
	{
		bool isnull;
		Datum found =
			heap_getattr(tuple, attnum, RelationGetDescr(scan.table), &isnull);

		if (!isnull && DatumGetUInt32(found) == DatumGetUInt32(value))
			rows = lappend(rows, copy_row(table, scan.table, tuple));
	}
	catalog_scan_end(&scan);
	return rows;
}

/* One row, or NULL.  subkey is ANY_KEY for a key of one column. */
CatalogRow *
catalog_row(CatalogTable table, Snapshot snapshot, int64 key, int64 subkey)
{
	CatalogScan scan;
	HeapTuple tuple;
	CatalogRow *row = NULL;

	catalog_scan_begin(&scan, table, snapshot, key, subkey);
	if ((tuple = catalog_scan_next(&scan)) != NULL)
		row = copy_row(table, scan.table, tuple);
	catalog_scan_end(&scan);

	if (row && subkey != ANY_KEY && DatumGetInt64(row->values[1]) != subkey)
		return NULL;
	return row;
}

/* A row of NULLs, not yet stored. */
CatalogRow *
catalog_new_row(CatalogTable table)
{
	Relation rel = table_open(catalog_relid(table), AccessShareLock);
	CatalogRow *row = make_row(table, rel);

	table_close(rel, AccessShareLock);
	return row;
}

/* Inserts or updates.  The caller holds a lock that keeps others off it. */
void
catalog_store(CatalogRow *row)
{
	Relation rel = table_open(catalog_relid(row->table), RowExclusiveLock);
	HeapTuple tuple = heap_form_tuple(row->desc, row->values, row->nulls);

	if (ItemPointerIsValid(&row->tid))
		CatalogTupleUpdate(rel, &row->tid, tuple);
	else
		CatalogTupleInsert(rel, tuple);
	row->tid = tuple->t_self;
	heap_freetuple(tuple);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

void
catalog_delete(CatalogRow *row)
{
	Relation rel = table_open(catalog_relid(row->table), RowExclusiveLock);

	CatalogTupleDelete(rel, &row->tid);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

void
catalog_delete_all(CatalogTable table, int64 key)
{
	ListCell *cell;

	foreach(cell, catalog_rows(table, NULL, key))
		catalog_delete(lfirst(cell));
}
