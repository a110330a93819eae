/*
 * blob.c
 *	  Cutting byte streams into rows of blob_chunk, and joining them again.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "port/pg_crc32c.h"
#include "storage/lmgr.h"

#include "compat/compat.h"
#include "log/blob.h"

/* With its other columns, a chunk fills a page of the default size. */
#define CHUNK_SIZE 8112

StaticAssertDecl(BLCKSZ >= 8192, "a chunk must fit in a page");

enum
{
	CHUNK_BLOB,
	CHUNK_NUMBER,
	CHUNK_CHECKSUM,
	CHUNK_DATA,
	CHUNK_COLUMNS
};

int64 blob_chunks_deleted;

static int32
checksum(const char *data, Size size)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, data, size);
	FIN_CRC32C(crc);
	return (int32) crc;
}

void
blob_writer_init(BlobWriter *writer, bool checksums)
{
	writer->id = 0;
	writer->size = 0;
	writer->checksums = checksums;
	writer->deferred = false;
	initStringInfo(&writer->tail);
}

static void
store_chunk(BlobWriter *writer, int64 offset, const char *bytes, int size)
{
	bytea *data = palloc(VARHDRSZ + size);
	Datum values[CHUNK_COLUMNS] = {0};
	bool nulls[CHUNK_COLUMNS] = {[CHUNK_CHECKSUM] = !writer->checksums};

	CHECK_FOR_INTERRUPTS();
	if (writer->id == 0)
		writer->id = catalog_nextval(BLOB_IDS);
	SET_VARSIZE(data, VARHDRSZ + size);
	memcpy(VARDATA(data), bytes, size);

	values[CHUNK_BLOB] = Int64GetDatum(writer->id);
	values[CHUNK_NUMBER] = Int64GetDatum(offset / CHUNK_SIZE);
	if (writer->checksums)
		values[CHUNK_CHECKSUM] = Int32GetDatum(checksum(bytes, size));
	values[CHUNK_DATA] = PointerGetDatum(data);
	catalog_append(BLOB_CHUNK, values, nulls);
	pfree(data);
}

/* Stores chunks from the tail as long as it has at least minimum bytes. */
static void
store_tail(BlobWriter *writer, int minimum)
{
	StringInfo tail = &writer->tail;
	int done = 0;

	while (tail->len - done >= minimum)
	{
		int size = Min(tail->len - done, CHUNK_SIZE);

		store_chunk(writer, writer->size - tail->len + done, tail->data + done,
					size);
		done += size;
	}
	memmove(tail->data, tail->data + done, tail->len - done);
	tail->len -= done;
}

void
blob_store_full_chunks(BlobWriter *writer)
{
	if (writer->tail.len >= CHUNK_SIZE)
		store_tail(writer, CHUNK_SIZE);
}

void
blob_write(BlobWriter *writer, const void *data, Size size)
{
	while (size > 0)
	{
		int part = (int) Min(size, CHUNK_SIZE);

		appendBinaryStringInfoNT(&writer->tail, data, part);
		writer->size += part;
		data = (const char *) data + part;
		size -= part;
		if (!writer->deferred)
			blob_store_full_chunks(writer);
	}
}

void
blob_finish(BlobWriter *writer)
{
	store_tail(writer, 1);
}

static void
damaged(const BlobReader *reader, const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			reader->window != NULL ?
				errmsg("checkpoint of window \"%s\" is damaged",
					   reader->window) :
				errmsg("streamwin log is damaged"),
			errdetail("Chunk %lld of blob %lld %s.",
					  (long long) reader->next_chunk, (long long) reader->id,
					  problem),
			errhint("Create the window again, which recomputes it from the stream's table."));
}

static void
next_chunk(BlobReader *reader)
{
	HeapTuple tuple = catalog_scan_next(&reader->scan);
	Datum values[CHUNK_COLUMNS];
	bool nulls[CHUNK_COLUMNS];
	bytea *data;

	CHECK_FOR_INTERRUPTS();
	if (tuple == NULL)
		damaged(reader, "is missing");
	heap_deform_tuple(tuple, RelationGetDescr(reader->scan.table), values,
					  nulls);
	if (DatumGetInt64(values[CHUNK_NUMBER]) != reader->next_chunk)
		damaged(reader, "is missing");

	data = DatumGetByteaPP(values[CHUNK_DATA]);
	reader->data = VARDATA_ANY(data);
	reader->available = VARSIZE_ANY_EXHDR(data);
	if (!nulls[CHUNK_CHECKSUM] && DatumGetInt32(values[CHUNK_CHECKSUM]) !=
									  checksum(reader->data, reader->available))
		damaged(reader, "fails its checksum");
	reader->next_chunk++;
}

void
blob_open(BlobReader *reader, Snapshot snapshot, int64 id, int64 offset)
{
	reader->id = id;
	reader->window = NULL;
	reader->next_chunk = offset / CHUNK_SIZE;
	reader->available = 0;
	catalog_scan_begin(&reader->scan, BLOB_CHUNK, snapshot, id,
					   reader->next_chunk);
	blob_read(reader, NULL, offset % CHUNK_SIZE);
}

/* With data NULL, skips the bytes. */
void
blob_read(BlobReader *reader, void *data, Size size)
{
	while (size > 0)
	{
		Size part;

		if (reader->available == 0)
			next_chunk(reader);
		part = Min(size, reader->available);
		if (data != NULL)
			data = (char *) memcpy(data, reader->data, part) + part;
		reader->data += part;
		reader->available -= part;
		size -= part;
	}
}

void
blob_close(BlobReader *reader)
{
	catalog_scan_end(&reader->scan);
}

/* Deletes at most max_chunks chunks, and returns how many. */
int64
blob_delete(int64 id, int64 max_chunks)
{
	CatalogScan scan;
	HeapTuple tuple;
	int64 deleted = 0;

	if (id == 0)
		return 0;

	LockRelationOid(catalog_relid(BLOB_CHUNK), RowExclusiveLock);
	catalog_scan_begin(&scan, BLOB_CHUNK, NULL, id, ANY_KEY);
	for (; deleted < max_chunks && (tuple = catalog_scan_next(&scan)); deleted++)
	{
		CHECK_FOR_INTERRUPTS();
		simple_heap_delete(scan.table, &tuple->t_self);
	}
	catalog_scan_end(&scan);
	blob_chunks_deleted += deleted;
	return deleted;
}
