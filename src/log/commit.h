/*
 * commit.h
 *	  Commit records: one per transaction, in the one order that all windows
 *	  follow.
 *
 * A record is a Commit, its notes, and then its segments, unless those are in
 * a blob.  Everything that a window decides by the clock or by other
 * transactions, it decides from these records, so replay decides the same.  A
 * record with no segments is a tick, written just to say what time it is.
 */
#ifndef STREAMWIN_COMMIT_H
#define STREAMWIN_COMMIT_H

#include "log/blob.h"

/* Covers segments too.  It reads as another version in another byte order. */
#define LOG_FORMAT_VERSION 2

typedef enum NoteKind
{
	NOTE_SEGMENTS = 1, /* target has segments here, with first rows in all */
	NOTE_RETRACTED,	   /* some of those rows are taken back */
	NOTE_HOLD,		   /* open transactions have times from first to second */
	NOTE_CREATED	   /* window target was created at offset first */
} NoteKind;

typedef struct Note
{
	uint32 kind;
	int32 target;
	int64 first;
	int64 second;
} Note;

typedef struct Commit
{
	uint32 format;
	uint32 nnotes;
	TimestampTz began; /* when the transaction wrote its first segment */
	TimestampTz arrived;
	TimestampTz epoch; /* see writers_epoch() */
	int64 prepared_as; /* its negative number, if it was prepared */
	int64 blob;
	int64 size; /* of the segments */
	Note notes[FLEXIBLE_ARRAY_MEMBER];
} Commit;

enum
{
	COMMIT_NUMBER,
	COMMIT_RECORD,
	COMMIT_COLUMNS
};

extern void notes_add(StringInfo notes, NoteKind kind, int32 target,
					  int64 first, int64 second);
extern void notes_add_holds(StringInfo notes, TimestampTz now);
extern void notes_count_rows(StringInfo notes, int32 target, int64 nrows);
extern void notes_add_once(StringInfo notes, NoteKind kind, int32 target);
extern int64 commit_visible_through(Snapshot snapshot, int64 settled);
extern const Note *commit_note(const Commit *commit, NoteKind kind,
							   int32 target);

extern bytea *commit_encode(BlobWriter *segments, StringInfo notes,
							TimestampTz began, TimestampTz arrived);
extern Commit *commit_decode(Datum record, StringInfo buffer);
extern int64 commit_store(bytea *record);
extern void commit_store_prepared(bytea *record);
extern bool commit_number_prepared(void);
extern int64 commit_settled(void);

#endif /* STREAMWIN_COMMIT_H */
