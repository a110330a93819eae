/*
 * backfill.c
 *	  Where a new window joins the log.
 *
 * The rows that one snapshot sees in the window's streams are copied into a
 * commit record of the window's own.  It stands in for all records up to a
 * settled number, for the later ones that the snapshot happens to see, and for
 * what the creating transaction has captured so far.  No writer has to wait.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "engine/engine.h"
#include "engine/table_scan.h"

static void
copy_stream(const Stream *stream, bool with_rows, BlobWriter *out,
			StringInfo notes)
{
	segment_write_control(out, SEGMENT_OPTIONS, stream->id, stream->version, 0,
						  NULL);
	with_rows &= get_rel_relkind(stream->relid) != RELKIND_FOREIGN_TABLE;
	notes_count_rows(notes, stream->id,
					 with_rows ? stream_scan(stream, NULL, out, NULL, NULL) : 0);

	if (stream->upstream != 0)
	{
		CatalogRow *progress = catalog_row(WINDOW_PROGRESS, GetActiveSnapshot(),
										   stream->upstream, 0);

		segment_write_control(out, SEGMENT_HEARTBEAT, stream->id,
							  stream->version, row_int(progress, "watermark"),
							  NULL);
	}
}

/* Appends the numbers, from this one on, that the active snapshot sees. */
static void
list_visible(CatalogTable table, int64 from, StringInfo numbers)
{
	CatalogScan scan;
	HeapTuple tuple;
	bool isnull;

	catalog_scan_begin(&scan, table, GetActiveSnapshot(), ANY_KEY, from);
	while ((tuple = catalog_scan_next(&scan)) != NULL)
		*(Datum *) value_reserve(numbers, sizeof(Datum)) =
			heap_getattr(tuple, COMMIT_NUMBER + 1, RelationGetDescr(scan.table),
						 &isnull);
	catalog_scan_end(&scan);
}

/* Fills in the columns of a window_def row that say where the window starts. */
void
backfill_create(CatalogRow *row, const Window *window, bool with_rows)
{
	StringInfo numbers = makeStringInfo();
	StringInfo notes = makeStringInfo();
	BlobWriter out;
	ListCell *cell;
	TimestampTz now;
	int64 settled;
	bytea *record;

	log_lock_trimming(ShareLock, true);
	capture_window_created(window->id);
	CommandCounterIncrement();

	/* The record is stamped as of the snapshot, however long copying takes. */
	now = GetCurrentTimestamp();
	notes_add_holds(notes, now);
	settled = commit_settled();
	PushCopiedSnapshot(GetLatestSnapshot());

	list_visible(LOG_PREPARED, ANY_KEY, numbers);
	list_visible(LOG_COMMIT, settled + 1, numbers);
	blob_writer_init(&out, false);
	foreach(cell, window->streams)
		copy_stream(stream_load(lfirst_int(cell), CURRENT_VERSION), with_rows,
					&out, notes);
	record = commit_encode(&out, notes, now, now);
	PopActiveSnapshot();

	row_set(row, "first_commit", Int64GetDatum(settled));
	row_set(row, "backfill_record", PointerGetDatum(record));
	row_set_array(row, "backfilled", (Datum *) numbers->data, NULL,
				  numbers->len / (int) sizeof(Datum));
}

/* The blob that holds a window's backfill, or 0. */
int64
backfill_blob(const CatalogRow *row)
{
	return commit_decode(row_datum(row, "backfill_record"), makeStringInfo())
		->blob;
}
