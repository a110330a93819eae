/*
 * scan.h
 *	  A plan node that reads a window's rows or groups where they lie.
 */
#ifndef STREAMWIN_SCAN_H
#define STREAMWIN_SCAN_H

#include "access/tupdesc.h"

#include "state/group.h"

/* Registered in the query environment, as the data of a named relation. */
typedef struct RowSource
{
	int64 nrows;
	const char **rows;
	int natts;
	TupleDesc desc; /* of a whole row, if the query can ask for one */

	/* Sets the columns that it has; the others stay NULL. */
	void (*fetch)(struct RowSource *source, const char *row, Datum *values,
				  bool *nulls);

	/* If its name says that it has keys: the same rows, by their first columns. */
	const GroupTable *table;
} RowSource;

extern void row_source_init(void);
extern char *row_source_name(int input, int nkeys);

#endif /* STREAMWIN_SCAN_H */
