/*
 * queue.h
 *	  Priority queues of records in an arena: timers, and sources by watermark.
 *
 * A record has a QueuePlace field for each queue that it can be in, which the
 * queue keeps up to date.  Entries with equal keys come in no particular order.
 */
#ifndef STREAMWIN_QUEUE_H
#define STREAMWIN_QUEUE_H

#include "state/arena.h"

typedef uint32 QueuePlace;

typedef struct QueueEntry
{
	int64 key;
	Ref record;
	uint32 place_offset; /* of its QueuePlace */
} QueueEntry;

/* All zeros is empty. */
typedef struct Queue
{
	Bytes entries;
	uint32 count;
} Queue;

/* The place of the entry with the least key. */
#define QUEUE_FIRST 0

extern void queue_insert(Arena *arena, Queue *queue, Ref record,
						 const QueuePlace *place, int64 key);
extern void queue_move(Arena *arena, Queue *queue, QueuePlace place, int64 key);
extern void queue_delete(Arena *arena, Queue *queue, QueuePlace place);
extern void queue_clear(Arena *arena, Queue *queue);

/* Places run from 0 to below the queue's count. */
static inline const QueueEntry *
queue_at(const Arena *arena, const Queue *queue, QueuePlace place)
{
	return (const QueueEntry *) bytes_data(arena, &queue->entries) + place;
}

/* The least key, or the greatest int64 if the queue is empty. */
static inline int64
queue_first_key(const Arena *arena, const Queue *queue)
{
	return queue->count > 0 ? queue_at(arena, queue, QUEUE_FIRST)->key :
							  PG_INT64_MAX;
}

/* The queue must not be empty. */
static inline Ref
queue_first(const Arena *arena, const Queue *queue)
{
	return queue_at(arena, queue, QUEUE_FIRST)->record;
}

#endif /* STREAMWIN_QUEUE_H */
