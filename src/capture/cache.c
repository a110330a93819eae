/*
 * cache.c
 *	  Each backend's cache of the streams that it writes to.
 *
 * Whatever changes a stream or its windows invalidates the relcache entry of
 * the stream's table, and with it the entry here.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "capture/capture.h"
#include "catalog/window.h"

typedef struct CacheEntry
{
	Oid relid;
	bool valid;
	CapturedStream *stream; /* NULL if the table is not one */
} CacheEntry;

static HTAB *cache;
static uint64 invalidations;

static void
invalidate(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS status;
	CacheEntry *entry;

	if (OidIsValid(relid))
	{
		entry = hash_search(cache, &relid, HASH_FIND, NULL);
		if (entry == NULL)
			return;
		entry->valid = false;
	}
	else
	{
		hash_seq_init(&status, cache);
		while ((entry = hash_seq_search(&status)) != NULL)
			entry->valid = false;
	}
	invalidations++;
}

static CapturedStream *
load(Oid relid)
{
	CatalogRow *row = stream_row(relid);
	MemoryContext context;
	MemoryContext previous;
	CapturedStream *stream;
	int32 id;

	if (row == NULL)
		return NULL;
	id = (int32) row_int(row, "id");
	context = AllocSetContextCreate(CurrentMemoryContext, "streamwin stream",
									ALLOCSET_SMALL_SIZES);
	previous = MemoryContextSwitchTo(context);

	stream = palloc0(sizeof(CapturedStream));
	stream->context = context;
	stream->def = stream_load(id, CURRENT_VERSION);
	stream->attached = stream_is_attached(id);
	stream->readers = windows_reading(id);
	segment_layout_init(&stream->layout, stream->def);
	stream->time_position = -1;
	if (stream->def->time_column != NULL)
		time_reader_init(&stream->time, stream->def);
	for (int i = 0;
		 stream->def->wait_for_writers > 0 && i < stream->layout.row.n; i++)
	{
		if (list_nth(stream->def->columns, i) == stream->def->time_column)
			stream->time_position = i;
	}

	MemoryContextSwitchTo(previous);
	MemoryContextSetParent(context, CacheMemoryContext);
	return stream;
}

/* Reads no catalog, and is therefore safe in any database. */
CapturedStream *
captured_stream_if_cached(Oid relid)
{
	CacheEntry *entry =
		cache != NULL ? hash_search(cache, &relid, HASH_FIND, NULL) : NULL;

	return entry != NULL && entry->valid ? entry->stream : NULL;
}

/* NULL if the table is not a stream.  Valid until the transaction ends. */
CapturedStream *
captured_stream(Oid relid)
{
	CacheEntry *entry;
	bool found;

	if (cache == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid),
						   .entrysize = sizeof(CacheEntry)};

		cache = hash_create("streamwin streams", 16, &control,
							HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(invalidate, 0);
	}

	entry = hash_search(cache, &relid, HASH_ENTER, &found);
	if (!found)
		*entry = (CacheEntry){.relid = relid};

	while (!entry->valid)
	{
		uint64 seen = invalidations;

		if (entry->stream != NULL)
			MemoryContextSetParent(entry->stream->context,
								   TopTransactionContext);
		entry->stream = NULL;
		entry->stream = load(relid);
		entry->valid = invalidations == seen;
	}
	return entry->stream;
}
