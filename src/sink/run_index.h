/*
 * run_index.h
 *	  Indexing runs of rows that have the same key.
 */
#ifndef STREAMWIN_RUN_INDEX_H
#define STREAMWIN_RUN_INDEX_H

#include "nodes/execnodes.h"

extern bool run_index_is_possible(Relation table, Relation index,
								  const IndexInfo *info);
extern void run_index_insert(Relation table, Relation index, IndexInfo *info,
							 TupleTableSlot **slots, int n);

#endif /* STREAMWIN_RUN_INDEX_H */
