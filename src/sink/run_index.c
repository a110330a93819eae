/*
 * run_index.c
 *	  Adding many rows to a B-tree as one posting list.
 *
 * All rows of a window have the same bounds.  Inserted singly, each costs a
 * descent and a WAL record, only for the B-tree to merge them into a posting
 * list when their page is full.  So we add the list that it would arrive at.
 *
 * That is done only in the plain case: the list goes between two items of a
 * leaf that has room.  Anything else, a page split above all, is left to an
 * ordinary insertion of one row, after which we try again.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/nbtxlog.h"
#include "access/tableam.h"
#include "access/xloginsert.h"
#include "catalog/index.h"
#include "storage/predicate.h"

#include "compat/compat.h"
#include "sink/run_index.h"

/* No longer than the lists that deduplication makes, whatever the key. */
#define MAX_LIST_ROWS 160
#define MIN_LIST_ROWS 4
#define SINGLES_AFTER_FAILURE 8

typedef struct Run
{
	Relation table;
	Relation index;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	ItemPointerData rows[MAX_LIST_ROWS]; /* in ascending order */
	int nrows;
} Run;

/* The index must enforce nothing, and equal keys must be equal Datums. */
bool
run_index_is_possible(Relation table, Relation index, const IndexInfo *info)
{
	bool heap_key_space;
	bool equal_images;

	if (table->rd_tableam != GetHeapamTableAmRoutine() ||
		index->rd_rel->relam != BTREE_AM_OID || !info->ii_ReadyForInserts ||
		!index->rd_index->indisvalid || info->ii_Unique ||
		info->ii_ExclusionOps != NULL || info->ii_Expressions != NIL ||
		info->ii_Predicate != NIL || !BTGetDeduplicateItems(index))
		return false;
	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		if (!TupleDescAttr(RelationGetDescr(index), i)->attbyval)
			return false;
	}
	_bt_metaversion(index, &heap_key_space, &equal_images);
	return heap_key_space && equal_images;
}

/* Does everything from this offset of a leaf on come after the key? */
static bool
precedes_rest(Relation index, BTScanInsert key, Page page, OffsetNumber offset)
{
	if (offset <= PageGetMaxOffsetNumber(page))
		return _bt_compare(index, key, page, offset) < 0;
	return P_RIGHTMOST(BTPageGetOpaque(page)) ||
		   _bt_compare(index, key, page, P_HIKEY) <= 0;
}

static void
add_to_leaf(Relation index, Buffer buffer, OffsetNumber offset, IndexTuple list)
{
	Page page = BufferGetPage(buffer);
	xl_btree_insert record = {offset};

	CheckForSerializableConflictIn(index, NULL, BufferGetBlockNumber(buffer));

	START_CRIT_SECTION();
	if (PageAddItem(page, (Item) list, IndexTupleSize(list), offset, false,
					false) == InvalidOffsetNumber)
		elog(PANIC, "could not add a posting list to index \"%s\"",
			 RelationGetRelationName(index));
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(index))
	{
		XLogRecPtr position;

		XLogBeginInsert();
		XLogRegisterData((char *) &record, SizeOfBtreeInsert);
		XLogRegisterBuffer(0, buffer, REGBUF_STANDARD);
		XLogRegisterBufData(0, (char *) list, (int) IndexTupleSize(list));
		position = XLogInsert(RM_BTREE_ID, XLOG_BTREE_INSERT_LEAF);
		PageSetLSN(page, position);
	}
	END_CRIT_SECTION();
}

/* Inserts as many of the run's first rows as fit, and returns how many. */
static int
insert_list(Run *run)
{
	IndexTuple tuple =
		index_form_tuple(RelationGetDescr(run->index), run->values, run->nulls);
	BTInsertStateData state = {tuple, IndexTupleSize(tuple)};
	BTScanInsert key;
	OffsetNumber offset;
	Page page;
	int room;
	int n;

	tuple->t_tid = run->rows[0];
	key = state.itup_key = _bt_mkscankey(run->index, tuple);
	state.buf = compat_btree_leaf(run->index, run->table, key);
	page = BufferGetPage(state.buf);
	offset = _bt_binsrch_insert(run->index, &state);

	room = (int) MAXALIGN_DOWN(PageGetFreeSpace(page)) - (int) state.itemsz;
	n = Min(run->nrows, room / (int) sizeof(ItemPointerData));
	key->scantid = &run->rows[Max(n - 1, 0)];
	if (n >= MIN_LIST_ROWS && state.postingoff == 0 &&
		precedes_rest(run->index, key, page, offset))
		add_to_leaf(run->index, state.buf, offset,
					_bt_form_posting(tuple, run->rows, n));
	else
		n = 0;
	_bt_relbuf(run->index, state.buf);
	return n;
}

/* A run skips no page, since that may have another worker's rows. */
static bool
continues_run(Run *run, const IndexInfo *info, TupleTableSlot *slot)
{
	ItemPointer last = &run->rows[run->nrows - 1];

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		bool isnull;
		Datum value = slot_getattr(slot, info->ii_IndexAttrNumbers[i], &isnull);

		if (isnull != run->nulls[i] || (!isnull && value != run->values[i]))
			return false;
	}
	return ItemPointerCompare(last, &slot->tts_tid) < 0 &&
		   ItemPointerGetBlockNumber(&slot->tts_tid) <=
			   ItemPointerGetBlockNumber(last) + 1;
}

/* Indexes rows that have just been inserted in the table. */
void
run_index_insert(Relation table, Relation index, IndexInfo *info,
				 TupleTableSlot **slots, int n)
{
	Run run = {table, index};

	for (int first = 0; first < n;)
	{
		int listed = 0;

		FormIndexDatum(info, slots[first], NULL, run.values, run.nulls);
		run.nrows = 0;
		do
		{
			run.rows[run.nrows] = slots[first + run.nrows]->tts_tid;
			run.nrows++;
		} while (run.nrows < Min(n - first, MAX_LIST_ROWS) &&
				 continues_run(&run, info, slots[first + run.nrows]));

		if (run.nrows >= MIN_LIST_ROWS)
			listed = insert_list(&run);

		/* A run that lies among other rows would fail again at every row. */
		for (int stop = listed > 0 ? 0 : Min(run.nrows, SINGLES_AFTER_FAILURE);
			 listed < stop; listed++)
			index_insert(index, run.values, run.nulls, &run.rows[listed], table,
						 UNIQUE_CHECK_NO, false, info);
		first += listed;
	}
}
