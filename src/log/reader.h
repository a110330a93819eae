/*
 * reader.h
 *	  Reading the log in order.
 */
#ifndef STREAMWIN_READER_H
#define STREAMWIN_READER_H

#include "log/commit.h"
#include "log/segment.h"

typedef struct LogReader
{
	Snapshot snapshot;
	CatalogScan scan;
	bool scanning;
	int64 from;

	int64 number; /* of the current record */
	ItemPointerData tid;
	Commit *commit;
	StringInfoData record;

	BlobReader blob;
	bool blob_is_open;
	StringInfoData segment;
} LogReader;

extern void log_open(LogReader *reader, Snapshot snapshot, int64 from);
extern bool log_next_commit(LogReader *reader, int64 through);
extern void log_set_commit(LogReader *reader, int64 number, Datum record);
extern const Segment *log_segment(LogReader *reader, int64 offset);
extern void log_close(LogReader *reader);

#endif /* STREAMWIN_READER_H */
