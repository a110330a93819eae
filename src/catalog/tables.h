/*
 * tables.h
 *	  Access to the extension's own tables and sequences.
 *
 * Like the system catalogs, they are read and written below SQL, so no
 * privilege, search path or trigger is involved.  Every primary key is made of
 * a table's leading bigint columns.
 */
#ifndef STREAMWIN_TABLES_H
#define STREAMWIN_TABLES_H

#include "access/genam.h"
#include "access/htup.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

typedef enum CatalogTable
{
	STREAM_DEF,
	STREAM_OPTIONS,
	STREAM_ATTACHED,
	WINDOW_DEF,
	WINDOW_INPUT,
	WINDOW_PROGRESS,
	WINDOW_TALLY,
	WINDOW_REPAIR,
	LOG_COMMIT,
	LOG_PREPARED,
	BLOB_CHUNK,
	NUM_CATALOG_TABLES
} CatalogTable;

typedef enum CatalogSequence
{
	OBJECT_IDS, /* streams and windows never share an id */
	COMMIT_NUMBERS,
	BLOB_IDS,
	NUM_CATALOG_SEQUENCES
} CatalogSequence;

/* A private copy of a row, whose columns are addressed by name. */
typedef struct CatalogRow
{
	CatalogTable table;
	TupleDesc desc;
	Datum *values;
	bool *nulls;
	ItemPointerData tid; /* invalid until the row is stored */
} CatalogRow;

typedef struct CatalogScan
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	SysScanDesc scan;
	TransactionId visible_xmin; /* only for BLOB_CHUNK; see is_visible() */
} CatalogScan;

/* For a key column that should not be compared. */
#define ANY_KEY PG_INT64_MIN

extern bool catalog_exists(void);
extern bool catalog_try_lock(void);
extern Oid catalog_relid(CatalogTable table);
extern Oid catalog_function(const char *name, int nargs, const Oid *argtypes);
extern int64 catalog_nextval(CatalogSequence sequence);
extern int64 catalog_lastval(CatalogSequence sequence);

extern void catalog_scan_begin(CatalogScan *scan, CatalogTable table,
							   Snapshot snapshot, int64 prefix, int64 from);
extern HeapTuple catalog_scan_next(CatalogScan *scan);
extern void catalog_scan_end(CatalogScan *scan);
extern void catalog_append(CatalogTable table, Datum *values, bool *nulls);

extern List *catalog_rows(CatalogTable table, Snapshot snapshot, int64 key);
extern List *catalog_rows_where(CatalogTable table, const char *column,
								Datum value);
extern CatalogRow *catalog_row(CatalogTable table, Snapshot snapshot, int64 key,
							   int64 subkey);
extern CatalogRow *catalog_new_row(CatalogTable table);
extern void catalog_store(CatalogRow *row);
extern void catalog_delete(CatalogRow *row);
extern void catalog_delete_all(CatalogTable table, int64 key);

extern bool row_isnull(const CatalogRow *row, const char *column);
extern Datum row_datum(const CatalogRow *row, const char *column);
extern int64 row_int(const CatalogRow *row, const char *column);
extern Oid row_relid(const CatalogRow *row, const char *column);
extern char *row_string(const CatalogRow *row, const char *column);
extern List *row_strings(const CatalogRow *row, const char *column);
extern int row_array(const CatalogRow *row, const char *column, Datum **items,
					 bool **nulls);

extern void row_set(CatalogRow *row, const char *column, Datum value);
extern void row_add(CatalogRow *row, const char *column, int64 more);
extern void row_set_null(CatalogRow *row, const char *column);
extern void row_set_string(CatalogRow *row, const char *column,
						   const char *value);
extern void row_set_strings(CatalogRow *row, const char *column, List *strings);
extern void row_set_array(CatalogRow *row, const char *column, Datum *items,
						  bool *nulls, int n);

#endif /* STREAMWIN_TABLES_H */
