/*
 * table_writer.h
 *	  Writing rows to a user's table in bulk.
 */
#ifndef STREAMWIN_TABLE_WRITER_H
#define STREAMWIN_TABLE_WRITER_H

#include "access/tupdesc.h"
#include "storage/itemptr.h"

typedef struct TableWriter TableWriter;

extern AttrNumber *table_match_columns(Oid relid, TupleDesc desc);
extern char *table_sql_name(Oid relid);
extern char *table_sql_columns(TupleDesc desc);

extern TableWriter *table_writer_open(Oid relid, TupleDesc desc);
extern void table_writer_add(TableWriter *writer, const Datum *values,
							 const bool *nulls);
extern void table_writer_flush(TableWriter *writer);
extern void table_writer_close(TableWriter *writer);

#endif /* STREAMWIN_TABLE_WRITER_H */
