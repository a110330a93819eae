/*
 * blob.h
 *	  Byte streams of any length, kept in a table a page at a time.
 *
 * Large transactions' segments, backfills and checkpoints are all blobs.
 */
#ifndef STREAMWIN_BLOB_H
#define STREAMWIN_BLOB_H

#include "lib/stringinfo.h"

#include "catalog/tables.h"

/* Copying this, with its tail, saves a position that can be returned to. */
typedef struct BlobWriter
{
	int64 id; /* 0 until a chunk is stored */
	int64 size;
	bool checksums;
	bool deferred;		 /* store nothing for now, however long the tail gets */
	StringInfoData tail; /* bytes not yet stored */
} BlobWriter;

typedef struct BlobReader
{
	CatalogScan scan;
	int64 id;
	const char *window; /* whose checkpoint this is; NULL in the log */
	int64 next_chunk;
	const char *data; /* the unread part of the current chunk */
	Size available;
} BlobReader;

extern void blob_writer_init(BlobWriter *writer, bool checksums);
extern void blob_write(BlobWriter *writer, const void *data, Size size);
extern void blob_store_full_chunks(BlobWriter *writer);
extern void blob_finish(BlobWriter *writer);

extern void blob_open(BlobReader *reader, Snapshot snapshot, int64 id,
					  int64 offset);
extern void blob_read(BlobReader *reader, void *data, Size size);
extern void blob_close(BlobReader *reader);

/* Chunks that this process has deleted, for it to decide when to vacuum. */
extern int64 blob_chunks_deleted;

extern int64 blob_delete(int64 id, int64 max_chunks);

#define blob_put(writer, variable) \
	blob_write(writer, &(variable), sizeof(variable))
#define blob_get(reader, variable) \
	blob_read(reader, &(variable), sizeof(variable))

#endif /* STREAMWIN_BLOB_H */
