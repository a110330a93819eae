/*
 * queue.c
 *	  A heap in which each entry has four children.
 *
 * PostgreSQL's binaryheap and pairingheap hold pointers, which a copied arena
 * could not follow.  The keys are in the heap itself, so ordering it reads none
 * of the records.
 */
#include "postgres.h"

#include "state/queue.h"

#define ARITY 4

static inline QueueEntry *
entries_of(const Arena *arena, const Queue *queue)
{
	return (QueueEntry *) bytes_data(arena, &queue->entries);
}

static inline void
put(const Arena *arena, QueueEntry *entries, Size place, QueueEntry entry)
{
	char *record = arena_at(arena, entry.record);

	entries[place] = entry;
	*(QueuePlace *) (record + entry.place_offset) = (QueuePlace) place;
}

/* Puts an entry in a vacant place, or as far up or down from it as it belongs. */
static void
sift(const Arena *arena, const Queue *queue, Size place, QueueEntry entry)
{
	QueueEntry *entries = entries_of(arena, queue);
	Size count = queue->count;

	while (place > 0 && entry.key < entries[(place - 1) / ARITY].key)
	{
		put(arena, entries, place, entries[(place - 1) / ARITY]);
		place = (place - 1) / ARITY;
	}
	for (Size first; (first = place * ARITY + 1) < count;)
	{
		Size least = first;
		int64 key = entries[first].key;

		for (Size child = first + 1; child < Min(first + ARITY, count); child++)
		{
			least = entries[child].key < key ? child : least;
			key = Min(key, entries[child].key);
		}
		if (entry.key <= key)
			break;
		put(arena, entries, place, entries[least]);
		place = least;
	}
	put(arena, entries, place, entry);
}

/* place is the field of the record that the queue is to keep up to date. */
void
queue_insert(Arena *arena, Queue *queue, Ref record, const QueuePlace *place,
			 int64 key)
{
	Size size = queue->entries.length;
	Size offset = (const char *) place - (char *) arena_at(arena, record);

	if (queue->count == size / sizeof(QueueEntry))
		bytes_resize(arena, &queue->entries, Max(2 * size, sizeof(QueueEntry)));
	queue->count++;
	sift(arena, queue, queue->count - 1, (QueueEntry){key, record, offset});
}

void
queue_move(Arena *arena, Queue *queue, QueuePlace place, int64 key)
{
	QueueEntry entry = entries_of(arena, queue)[place];

	entry.key = key;
	sift(arena, queue, place, entry);
}

void
queue_delete(Arena *arena, Queue *queue, QueuePlace place)
{
	if (place != --queue->count)
		sift(arena, queue, place, entries_of(arena, queue)[queue->count]);
	if (queue->count < queue->entries.length / sizeof(QueueEntry) / 8)
		bytes_resize(arena, &queue->entries, queue->entries.length / 2);
}

void
queue_clear(Arena *arena, Queue *queue)
{
	bytes_resize(arena, &queue->entries, 0);
	queue->count = 0;
}
