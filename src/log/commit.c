/*
 * commit.c
 *	  Writing commit records, and putting them in order.
 *
 * A transaction draws its number just before it commits, so numbers become
 * visible nearly, but not quite, in order, and some never do.  Readers stop at
 * commit_settled(), below which nothing can change any more.
 *
 * A prepared transaction might never finish, so it takes no place in the
 * order.  It stores its record in another table, under a negative number, and
 * a worker moves the record to the log when it becomes visible.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "storage/lmgr.h"
#include "utils/timestamp.h"

#include "compat/compat.h"
#include "log/commit.h"
#include "log/segment.h"
#include "shmem/registry.h"
#include "shmem/writers.h"

/* Longer segments go to a blob, which keeps records out of TOAST. */
#define MAX_INLINE_SIZE 1536

void
notes_add(StringInfo notes, NoteKind kind, int32 target, int64 first,
		  int64 second)
{
	Note note = {kind, target, first, second};

	appendBinaryStringInfoNT(notes, (char *) &note, sizeof(note));
}

/*
 * Must precede drawing the commit number, so that the holds cover every
 * transaction that has written rows by now and will come later in the order.
 */
void
notes_add_holds(StringInfo notes, TimestampTz now)
{
	ListCell *cell;

	foreach(cell, writers_holds(now))
	{
		Hold *hold = lfirst(cell);

		notes_add(notes, NOTE_HOLD, hold->stream, hold->least, hold->greatest);
	}
}

static Note *
find_note(Note *notes, Size nnotes, NoteKind kind, int32 target)
{
	for (Size i = 0; i < nnotes; i++)
	{
		if (notes[i].kind == kind && notes[i].target == target)
			return &notes[i];
	}
	return NULL;
}

void
notes_count_rows(StringInfo notes, int32 target, int64 nrows)
{
	Note *note = find_note((Note *) notes->data, notes->len / sizeof(Note),
						   NOTE_SEGMENTS, target);

	if (note != NULL)
		note->first += nrows;
	else
		notes_add(notes, NOTE_SEGMENTS, target, nrows, 0);
}

void
notes_add_once(StringInfo notes, NoteKind kind, int32 target)
{
	if (find_note((Note *) notes->data, notes->len / sizeof(Note), kind,
				  target) == NULL)
		notes_add(notes, kind, target, 0, 0);
}

const Note *
commit_note(const Commit *commit, NoteKind kind, int32 target)
{
	return find_note(unconstify(Commit *, commit)->notes, commit->nnotes, kind,
					 target);
}

/*
 * A copy or a restore of the database was not running in between, even on the
 * same server, so the epoch also depends on OIDs that those change.
 */
static TimestampTz
current_epoch(TimestampTz now)
{
	return writers_epoch(now) - MyDatabaseId - catalog_relid(LOG_COMMIT);
}

bytea *
commit_encode(BlobWriter *segments, StringInfo notes, TimestampTz began,
			  TimestampTz arrived)
{
	Commit commit = {
		.format = LOG_FORMAT_VERSION, .began = began, .arrived = arrived};
	bytea *record;
	char *next;
	Size size;

	if (segments->size > MAX_INLINE_SIZE)
		blob_finish(segments);
	commit.blob = segments->id;
	commit.size = segments->size;
	commit.epoch = current_epoch(commit.arrived);
	commit.nnotes = notes->len / sizeof(Note);

	size = VARHDRSZ + sizeof(Commit) + notes->len + segments->tail.len;
	record = palloc(size);
	SET_VARSIZE(record, size);
	next = (char *) memcpy(VARDATA(record), &commit, sizeof(Commit)) +
		   sizeof(Commit);
	memcpy(next, notes->data, notes->len);
	memcpy(next + notes->len, segments->tail.data, segments->tail.len);
	return record;
}

static bool
notes_are_valid(const Commit *commit)
{
	for (uint32 i = 0; i < commit->nnotes; i++)
	{
		const Note *note = &commit->notes[i];

		if (note->kind == NOTE_SEGMENTS &&
			(note->first < 0 || note->first / MAX_BATCH_ROWS > commit->size))
			return false;
		if (note->kind == NOTE_CREATED &&
			(note->first < 0 || note->first > commit->size ||
			 note->first % MAXIMUM_ALIGNOF != 0))
			return false;
	}
	return true;
}

/* Checks a record, and copies it into the buffer to align it. */
Commit *
commit_decode(Datum record, StringInfo buffer)
{
	bytea *bytes = DatumGetByteaPP(record);
	Size size = VARSIZE_ANY_EXHDR(bytes);
	Commit *commit;

	resetStringInfo(buffer);
	appendBinaryStringInfoNT(buffer, VARDATA_ANY(bytes), (int) size);
	commit = (Commit *) buffer->data;

	if (size >= sizeof(Commit) && commit->format != LOG_FORMAT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("streamwin log has unknown format %u", commit->format),
				errhint("It was written by a newer version, or with another byte order."));
	if (size < sizeof(Commit) || commit->size < 0 ||
		size != sizeof(Commit) + commit->nnotes * sizeof(Note) +
					(commit->blob == 0 ? commit->size : 0) ||
		!IS_VALID_TIMESTAMP(commit->began) ||
		!IS_VALID_TIMESTAMP(commit->arrived) ||
		!IS_VALID_TIMESTAMP(commit->epoch) || !notes_are_valid(commit))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("streamwin log is damaged"),
				errdetail("A commit record is malformed."));
	return commit;
}

static void
store(CatalogTable table, int64 number, bytea *record)
{
	Datum values[COMMIT_COLUMNS] = {Int64GetDatum(number),
									PointerGetDatum(record)};
	bool nulls[COMMIT_COLUMNS] = {0};

	catalog_append(table, values, nulls);
	registry_wake_at_end();
}

/*
 * Gives the record the next place in the order.  Every window waits until this
 * transaction ends, so this must be the last thing that it does, and it must
 * call writers_release() afterwards.
 */
int64
commit_store(bytea *record)
{
	int64 number;

	LockRelationOid(catalog_relid(LOG_COMMIT), RowExclusiveLock);
	writers_begin_numbering();
	number = catalog_nextval(COMMIT_NUMBERS);
	writers_numbered(number);
	store(LOG_COMMIT, number, record);
	return number;
}

void
commit_store_prepared(bytea *record)
{
	int64 number = -catalog_nextval(BLOB_IDS);

	memcpy(VARDATA(record) + offsetof(Commit, prepared_as), &number,
		   sizeof(number));
	store(LOG_PREPARED, number, record);
	writers_prepare(number);
}

/* Time moves at commit, so what the record said at PREPARE is out of date. */
static bytea *
restamp(const Commit *prepared)
{
	StringInfo record = makeStringInfo();
	Commit commit = *prepared;
	int notes_start = VARHDRSZ + sizeof(Commit);

	commit.arrived = GetCurrentTimestamp();
	commit.epoch = current_epoch(commit.arrived);
	appendStringInfoSpaces(record, notes_start);
	for (uint32 i = 0; i < prepared->nnotes; i++)
	{
		const Note *note = &prepared->notes[i];

		if (note->kind != NOTE_HOLD)
			notes_add(record, note->kind, note->target, note->first,
					  note->second);
	}
	notes_add_holds(record, commit.arrived);
	commit.nnotes = (record->len - notes_start) / sizeof(Note);
	appendBinaryStringInfoNT(record,
							 (const char *) &prepared->notes[prepared->nnotes],
							 commit.blob == 0 ? (int) commit.size : 0);

	SET_VARSIZE(record->data, record->len);
	memcpy(VARDATA(record->data), &commit, sizeof(Commit));
	return (bytea *) record->data;
}

/*
 * Puts the oldest committed prepared transaction in the order, on the terms of
 * commit_store().  Returns false if there is none.
 */
bool
commit_number_prepared(void)
{
	List *rows = catalog_rows(LOG_PREPARED, NULL, ANY_KEY);

	if (rows == NIL)
		return false;
	catalog_delete(llast(rows));
	commit_store(restamp(commit_decode(row_datum(llast(rows), "record"),
									   makeStringInfo())));
	writers_end_prepared(row_int(llast(rows), "number"));
	return true;
}

/* A snapshot taken after this sees every record up to the number returned. */
int64
commit_settled(void)
{
	return writers_settled(catalog_lastval(COMMIT_NUMBERS));
}

/* Numbers that follow a settled one with no gap, and are visible, are settled
 * too. */
int64
commit_visible_through(Snapshot snapshot, int64 settled)
{
	CatalogScan scan;
	HeapTuple tuple;
	bool isnull;

	catalog_scan_begin(&scan, LOG_COMMIT, snapshot, ANY_KEY, settled + 1);
	while ((tuple = catalog_scan_next(&scan)) != NULL &&
		   DatumGetInt64(heap_getattr(tuple, COMMIT_NUMBER + 1,
									  RelationGetDescr(scan.table), &isnull)) ==
			   settled + 1)
		settled++;
	catalog_scan_end(&scan);
	return settled;
}
