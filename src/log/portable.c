/*
 * portable.c
 *	  The stored form of values that embed OIDs.
 *
 * Arrays, composites and ranges are taken apart, and only what is left in them
 * goes through its output function.  Their own input functions would check
 * the constraints of domains again, and so run the code of a domain's owner as
 * whoever reads the log.  A composite can also gain attributes this way.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "libpq/pqformat.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/multirangetypes.h"
#include "utils/typcache.h"

#include "compat/compat.h"
#include "log/portable.h"

static void
write_nullable(StringInfo out, Oid type, Datum value, bool isnull)
{
	pq_sendbyte(out, isnull);
	if (!isnull)
		portable_write(out, type, value);
}

static Datum
read_nullable(StringInfo in, Oid type, bool *isnull)
{
	*isnull = pq_getmsgbyte(in);
	return *isnull ? 0 : portable_read(in, type);
}

/* Each of the things counted takes at least a byte. */
static int
read_count(StringInfo in, int limit)
{
	int n = (int) pq_getmsgint(in, 4);

	if (n < 0 || n > Min(limit, in->len - in->cursor))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("stored value does not fit its type"));
	return n;
}

static void
write_array(StringInfo out, ArrayType *array)
{
	TypeCacheEntry *element = lookup_type_cache(ARR_ELEMTYPE(array), 0);
	Datum *values;
	bool *nulls;
	int n;

	deconstruct_array(array, element->type_id, element->typlen,
					  element->typbyval, element->typalign, &values, &nulls,
					  &n);
	pq_sendint32(out, ARR_NDIM(array));
	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		pq_sendint32(out, ARR_DIMS(array)[i]);
		pq_sendint32(out, ARR_LBOUND(array)[i]);
	}
	for (int i = 0; i < n; i++)
		write_nullable(out, element->type_id, values[i], nulls[i]);
}

static Datum
read_array(StringInfo in, Oid type)
{
	TypeCacheEntry *element = lookup_type_cache(get_element_type(type), 0);
	int ndims = read_count(in, MAXDIM);
	int dims[MAXDIM];
	int bounds[MAXDIM];
	Datum *values;
	bool *nulls;
	int n;

	for (int i = 0; i < ndims; i++)
	{
		dims[i] = read_count(in, PG_INT32_MAX);
		bounds[i] = (int) pq_getmsgint(in, 4);
	}
	n = ArrayGetNItems(ndims, dims);
	values = palloc(n * sizeof(Datum));
	nulls = palloc(n);
	for (int i = 0; i < n; i++)
		values[i] = read_nullable(in, element->type_id, &nulls[i]);
	return PointerGetDatum(construct_md_array(values, nulls, ndims, dims,
											  bounds, element->type_id,
											  element->typlen, element->typbyval,
											  element->typalign));
}

/* Dropped attributes are left out, as a dump leaves them out. */
static void
write_composite(StringInfo out, HeapTupleHeader header)
{
	TupleDesc desc = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header),
											HeapTupleHeaderGetTypMod(header));
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header),
						   .t_data = header};
	Datum *values = palloc(desc->natts * sizeof(Datum));
	bool *nulls = palloc(desc->natts);
	int n = 0;

	heap_deform_tuple(&tuple, desc, values, nulls);
	for (int i = 0; i < desc->natts; i++)
		n += !TupleDescAttr(desc, i)->attisdropped;
	pq_sendint32(out, n);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			write_nullable(out, TupleDescAttr(desc, i)->atttypid, values[i],
						   nulls[i]);
	}
	ReleaseTupleDesc(desc);
}

static Datum
read_composite(StringInfo in, Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);
	Datum *values = palloc0(desc->natts * sizeof(Datum));
	bool *nulls = memset(palloc(desc->natts), true, desc->natts);
	int n = read_count(in, desc->natts);
	HeapTuple tuple;

	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped && n-- > 0)
			values[i] =
				read_nullable(in, TupleDescAttr(desc, i)->atttypid, &nulls[i]);
	}
	tuple = heap_form_tuple(desc, values, nulls);
	ReleaseTupleDesc(desc);
	return HeapTupleGetDatum(tuple);
}

static void
write_range(StringInfo out, RangeType *range)
{
	TypeCacheEntry *type =
		lookup_type_cache(RangeTypeGetOid(range), TYPECACHE_RANGE_INFO);
	RangeBound bounds[2];
	bool empty;

	range_deserialize(type, range, &bounds[0], &bounds[1], &empty);
	pq_sendbyte(out, empty);
	for (int i = 0; i < 2; i++)
	{
		pq_sendbyte(out, bounds[i].inclusive);
		write_nullable(out, type->rngelemtype->type_id, bounds[i].val,
					   empty || bounds[i].infinite);
	}
}

static RangeType *
read_range(StringInfo in, Oid typid)
{
	TypeCacheEntry *type = lookup_type_cache(typid, TYPECACHE_RANGE_INFO);
	RangeBound bounds[2] = {{.lower = true}, {.lower = false}};
	bool empty = pq_getmsgbyte(in);

	for (int i = 0; i < 2; i++)
	{
		bounds[i].inclusive = pq_getmsgbyte(in);
		bounds[i].val =
			read_nullable(in, type->rngelemtype->type_id, &bounds[i].infinite);
	}
	return range_serialize(type, &bounds[0], &bounds[1], empty, NULL);
}

static void
write_multirange(StringInfo out, MultirangeType *multirange)
{
	TypeCacheEntry *type = lookup_type_cache(MultirangeTypeGetOid(multirange),
											 TYPECACHE_MULTIRANGE_INFO);
	RangeType **ranges;
	int32 n;

	multirange_deserialize(type->rngtype, multirange, &n, &ranges);
	pq_sendint32(out, n);
	for (int i = 0; i < n; i++)
		write_range(out, ranges[i]);
}

static Datum
read_multirange(StringInfo in, Oid type)
{
	TypeCacheEntry *range =
		lookup_type_cache(type, TYPECACHE_MULTIRANGE_INFO)->rngtype;
	int n = read_count(in, PG_INT32_MAX);
	RangeType **ranges = palloc(n * sizeof(RangeType *));

	for (int i = 0; i < n; i++)
		ranges[i] = read_range(in, range->type_id);
	return PointerGetDatum(make_multirange(type, range, n, ranges));
}

/* Call this under portable_settings_begin(). */
void
portable_write(StringInfo out, Oid type, Datum value)
{
	check_stack_depth();
	type = getBaseType(type);
	if (type_is_array(type) && get_array_type(get_element_type(type)) == type)
		write_array(out, DatumGetArrayTypeP(value));
	else if (type_is_rowtype(type))
		write_composite(out, DatumGetHeapTupleHeader(value));
	else if (type_is_range(type))
		write_range(out, DatumGetRangeTypeP(value));
	else if (type_is_multirange(type))
		write_multirange(out, DatumGetMultirangeTypeP(value));
	else
	{
		Oid function;
		bool varlena;

		getTypeOutputInfo(type, &function, &varlena);
		appendStringInfoString(out, OidOutputFunctionCall(function, value));
		appendStringInfoChar(out, '\0');
	}
}

Datum
portable_read(StringInfo in, Oid type)
{
	Oid function;
	Oid ioparam;

	check_stack_depth();
	type = getBaseType(type);
	if (type_is_array(type) && get_array_type(get_element_type(type)) == type)
		return read_array(in, type);
	if (type_is_rowtype(type))
		return read_composite(in, type);
	if (type_is_range(type))
		return PointerGetDatum(read_range(in, type));
	if (type_is_multirange(type))
		return read_multirange(in, type);

	getTypeInputInfo(type, &function, &ioparam);
	return OidInputFunctionCall(function,
								unconstify(char *, pq_getmsgrawstring(in)),
								ioparam, -1);
}
