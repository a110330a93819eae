/*
 * row.c
 *	  Reading and setting the columns of a CatalogRow by name.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/tables.h"

static int
position(const CatalogRow *row, const char *column)
{
	int attnum = SPI_fnumber(row->desc, column);

	if (attnum <= 0)
		elog(ERROR, "streamwin table has no column \"%s\"", column);
	return attnum - 1;
}

static Oid
column_type(const CatalogRow *row, const char *column)
{
	return TupleDescAttr(row->desc, position(row, column))->atttypid;
}

static char *
to_string(Datum value, Oid type)
{
	return type == NAMEOID ? NameStr(*DatumGetName(value)) :
							 TextDatumGetCString(value);
}

static Datum
from_string(const char *value, Oid type)
{
	return type == NAMEOID ?
			   DirectFunctionCall1(namein, CStringGetDatum(value)) :
			   CStringGetTextDatum(value);
}

bool
row_isnull(const CatalogRow *row, const char *column)
{
	return row->nulls[position(row, column)];
}

/* NULL reads as zero. */
Datum
row_datum(const CatalogRow *row, const char *column)
{
	int i = position(row, column);

	return row->nulls[i] ? 0 : row->values[i];
}

/* For integer and timestamp columns of any width. */
int64
row_int(const CatalogRow *row, const char *column)
{
	return DatumGetInt64(row_datum(row, column));
}

Oid
row_relid(const CatalogRow *row, const char *column)
{
	return DatumGetObjectId(row_datum(row, column));
}

/* For text and name columns. */
char *
row_string(const CatalogRow *row, const char *column)
{
	if (row_isnull(row, column))
		return NULL;
	return to_string(row_datum(row, column), column_type(row, column));
}

/* Returns the number of elements; a NULL array has none. */
int
row_array(const CatalogRow *row, const char *column, Datum **items, bool **nulls)
{
	ArrayType *array;
	int16 typlen;
	bool typbyval;
	char typalign;
	int n;

	*items = NULL;
	*nulls = NULL;
	if (row_isnull(row, column))
		return 0;
	array = DatumGetArrayTypeP(row_datum(row, column));
	get_typlenbyvalalign(ARR_ELEMTYPE(array), &typlen, &typbyval, &typalign);
	deconstruct_array(array, ARR_ELEMTYPE(array), typlen, typbyval, typalign,
					  items, nulls, &n);
	return n;
}

/* A text[] or name[] as a list of C strings, in which NULL stays NULL. */
List *
row_strings(const CatalogRow *row, const char *column)
{
	Oid type = get_element_type(column_type(row, column));
	Datum *items;
	bool *nulls;
	int n = row_array(row, column, &items, &nulls);
	List *strings = NIL;

	for (int i = 0; i < n; i++)
		strings = lappend(strings, nulls[i] ? NULL : to_string(items[i], type));
	return strings;
}

void
row_set(CatalogRow *row, const char *column, Datum value)
{
	int i = position(row, column);

	row->values[i] = value;
	row->nulls[i] = false;
}

void
row_add(CatalogRow *row, const char *column, int64 more)
{
	row_set(row, column, Int64GetDatum(row_int(row, column) + more));
}

void
row_set_null(CatalogRow *row, const char *column)
{
	row->nulls[position(row, column)] = true;
}

void
row_set_string(CatalogRow *row, const char *column, const char *value)
{
	if (value == NULL)
		row_set_null(row, column);
	else
		row_set(row, column, from_string(value, column_type(row, column)));
}

void
row_set_array(CatalogRow *row, const char *column, Datum *items, bool *nulls,
			  int n)
{
	Oid type = get_element_type(column_type(row, column));
	int16 typlen;
	bool typbyval;
	char typalign;
	int lower = 1;

	get_typlenbyvalalign(type, &typlen, &typbyval, &typalign);
	row_set(row, column,
			PointerGetDatum(construct_md_array(items, nulls, 1, &n, &lower, type,
											   typlen, typbyval, typalign)));
}

void
row_set_strings(CatalogRow *row, const char *column, List *strings)
{
	Oid type = get_element_type(column_type(row, column));
	int n = list_length(strings);
	Datum *items = palloc0(n * sizeof(Datum));
	bool *nulls = palloc(n * sizeof(bool));

	for (int i = 0; i < n; i++)
	{
		nulls[i] = list_nth(strings, i) == NULL;
		if (!nulls[i])
			items[i] = from_string(list_nth(strings, i), type);
	}
	row_set_array(row, column, items, nulls, n);
}
