/*
 * scan.h
 *	  A plan node that reads a window's rows or groups where they lie.
 */
#ifndef STREAMWIN_SCAN_H
#define STREAMWIN_SCAN_H

#include "access/tupdesc.h"

/* Registered in the query environment, as the data of a named relation. */
typedef struct RowSource
{
	int64 nrows;
	int natts;
	TupleDesc desc; /* of a whole row, if the query can ask for one */

	/* Sets the columns that it has; the others stay NULL. */
	void (*fetch)(struct RowSource *source, int64 row, Datum *values,
				  bool *nulls);
} RowSource;

extern void row_source_init(void);
extern char *row_source_name(int input);

#endif /* STREAMWIN_SCAN_H */
