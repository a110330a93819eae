/*
 * reader.c
 *	  A cursor over commit records and their segments.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "log/reader.h"

/* The scans live in the memory context that is current when they start. */
void
log_open(LogReader *reader, Snapshot snapshot, int64 from)
{
	memset(reader, 0, sizeof(LogReader));
	reader->snapshot = snapshot;
	reader->from = from;
	initStringInfo(&reader->record);
	initStringInfo(&reader->segment);
}

static void
close_blob(LogReader *reader)
{
	if (reader->blob_is_open)
		blob_close(&reader->blob);
	reader->blob_is_open = false;
}

/* Makes a record current, which need not be from the log table. */
void
log_set_commit(LogReader *reader, int64 number, Datum record)
{
	close_blob(reader);
	reader->number = number;
	reader->commit = commit_decode(record, &reader->record);
}

/* Returns false, for good, if no further record is numbered up to through. */
bool
log_next_commit(LogReader *reader, int64 through)
{
	Datum values[COMMIT_COLUMNS];
	bool nulls[COMMIT_COLUMNS];
	HeapTuple tuple;

	CHECK_FOR_INTERRUPTS();
	if (!reader->scanning)
		catalog_scan_begin(&reader->scan, LOG_COMMIT, reader->snapshot, ANY_KEY,
						   reader->from);
	reader->scanning = true;

	tuple = catalog_scan_next(&reader->scan);
	if (tuple == NULL)
		return false;
	heap_deform_tuple(tuple, RelationGetDescr(reader->scan.table), values,
					  nulls);
	if (DatumGetInt64(values[COMMIT_NUMBER]) > through)
		return false;
	reader->tid = tuple->t_self;
	log_set_commit(reader, DatumGetInt64(values[COMMIT_NUMBER]),
				   values[COMMIT_RECORD]);
	return true;
}

static void
check_extent(const LogReader *reader, int64 offset, Size size)
{
	if (size < sizeof(Segment) || size % MAXIMUM_ALIGNOF != 0 ||
		(int64) size > reader->commit->size - offset)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("streamwin log is damaged"),
				errdetail("A segment of commit %lld has an impossible size.",
						  (long long) reader->number));
}

/*
 * The current record's segment at this offset, valid until the next call.
 * Within a record, each call must start where the last segment ended.
 */
const Segment *
log_segment(LogReader *reader, int64 offset)
{
	const Commit *commit = reader->commit;
	const Segment *segment;

	check_extent(reader, offset, sizeof(Segment));
	if (commit->blob == 0)
	{
		segment =
			(const Segment *) ((const char *) &commit->notes[commit->nnotes] +
							   offset);
		check_extent(reader, offset, segment->size);
	}
	else
	{
		StringInfo buffer = &reader->segment;
		Segment header;

		if (!reader->blob_is_open)
			blob_open(&reader->blob, reader->snapshot, commit->blob, offset);
		reader->blob_is_open = true;

		blob_get(&reader->blob, header);
		check_extent(reader, offset, header.size);
		enlargeStringInfo(buffer, (int) header.size);
		segment = memcpy(buffer->data, &header, sizeof(header));
		blob_read(&reader->blob, buffer->data + sizeof(header),
				  header.size - sizeof(header));
	}
	segment_check(segment);
	return segment;
}

void
log_close(LogReader *reader)
{
	close_blob(reader);
	if (reader->scanning)
		catalog_scan_end(&reader->scan);
}
