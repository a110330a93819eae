/*
 * value.c
 *	  Writing and reading values and rows in their stored form.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/expression.h"
#include "log/portable.h"
#include "log/value.h"

/* Anonymous records and the like cannot be read back. */
bool
value_type_storable(Oid type)
{
	return get_typtype(type) != TYPTYPE_PSEUDO;
}

static bool
embeds_oids(Oid type)
{
	Oid element = get_element_type(type);

	if (OidIsValid(element))
		return type >= FirstGenbkiObjectId || embeds_oids(element);

	switch (type)
	{
		case ACLITEMOID:
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPERATOROID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return true;
		default:
			break;
	}

	switch (get_typtype(type))
	{
		case TYPTYPE_BASE:
			return false;
		case TYPTYPE_RANGE:
		case TYPTYPE_MULTIRANGE:
			return type >= FirstGenbkiObjectId;
		default:
			return true;
	}
}

void
value_type_init(ValueType *type, Oid typid)
{
	Oid stored;

	type->type = getBaseType(typid);
	type->as_text = embeds_oids(type->type);
	type->is_enum = type_is_enum(type->type);
	stored = type->as_text ? TEXTOID : type->type;
	get_typlenbyval(stored, &type->length, &type->byval);
	type->packable = get_typstorage(stored) != TYPSTORAGE_PLAIN;

	if (type->is_enum)
	{
		Oid function;
		bool varlena;

		getTypeInputInfo(type->type, &function, &type->ioparam);
		fmgr_info(function, &type->input);
		getTypeOutputInfo(type->type, &function, &varlena);
		fmgr_info(function, &type->output);
	}
}

Datum
value_to_text(ValueType *type, Datum value)
{
	StringInfoData out;
	int level;

	if (type->is_enum)
		return CStringGetTextDatum(OutputFunctionCall(&type->output, value));
	level = portable_settings_begin();
	pq_begintypsend(&out);
	portable_write(&out, type->type, value);
	AtEOXact_GUC(true, level);
	return PointerGetDatum(pq_endtypsend(&out));
}

Datum
value_from_text(ValueType *type, Datum stored)
{
	StringInfoData in = {.data = TextDatumGetCString(stored),
						 .len = VARSIZE_ANY_EXHDR(DatumGetPointer(stored))};

	if (type->is_enum)
		return InputFunctionCall(&type->input, in.data, type->ioparam, -1);
	return portable_read(&in, type->type);
}

/* A batch repeats an enum's few labels, so each is converted about once. */
#define ENUM_MEMO_SIZE 64

typedef struct EnumMemo
{
	Datum value;
	const char *text;
} EnumMemo;

Vector
vector_to_text(ValueType *type, const Vector *vector, int n)
{
	Vector texts = {palloc0(n * sizeof(Datum)), vector->nulls};
	EnumMemo memos[ENUM_MEMO_SIZE] = {0};

	for (int i = 0; i < n; i++)
	{
		Datum value = vector->values[i];
		EnumMemo *memo = &memos[value / 2 % ENUM_MEMO_SIZE]; /* most are even */

		if (vector_isnull(vector, i))
			continue;
		if (!type->is_enum || memo->value != value)
			*memo =
				(EnumMemo){value, DatumGetPointer(value_to_text(type, value))};
		texts.values[i] = PointerGetDatum(memo->text);
	}
	return texts;
}

/* Converts them in place; none is NULL. */
void
values_from_text(ValueType *type, Datum *values, int n)
{
	EnumMemo memos[ENUM_MEMO_SIZE] = {0};

	for (int i = 0; i < n; i++)
	{
		const char *text = DatumGetPointer(values[i]);
		Size size = VARSIZE_ANY(text);
		Size hash =
			size + 3 * (Size) text[size / 2] + 5 * (Size) text[size - 1];
		EnumMemo *memo = &memos[hash % ENUM_MEMO_SIZE];

		if (!type->is_enum || memo->text == NULL ||
			VARSIZE_ANY(memo->text) != size ||
			memcmp(memo->text, text, size) != 0)
			*memo = (EnumMemo){value_from_text(type, values[i]), text};
		values[i] = memo->value;
	}
}

/* out starts aligned. */
void
value_write_stored(StringInfo out, const ValueType *type, Datum stored)
{
	const char *data = DatumGetPointer(stored);

	if (type->byval)
	{
		value_pad(out);
		*(Datum *) value_reserve(out, sizeof(Datum)) =
			sign_extend(stored, type->length);
	}
	else if (type->length == -1 && type->packable && VARATT_CAN_MAKE_SHORT(data))
	{
		int size = (int) VARATT_CONVERTED_SHORT_SIZE(data);
		char *to = value_reserve(out, size);

		SET_VARSIZE_SHORT(to, size);
		memcpy(to + 1, VARDATA(data), size - 1);
	}
	else
	{
		if (type->length != -1 || !VARATT_IS_1B(data))
			value_pad(out);
		appendBinaryStringInfoNT(out, data, (int) value_size(type, stored));
	}
}

void
value_write(StringInfo out, ValueType *type, Datum value)
{
	value_write_stored(out, type, value_to_stored(type, value));
}

void
row_type_add(RowType *row, Oid typid)
{
	Size size = (row->n + 1) * sizeof(ValueType);

	row->types = row->n == 0 ? palloc(size) : repalloc(row->types, size);
	value_type_init(&row->types[row->n++], typid);
}

/* Appends a null flag per column, then the values, then padding. */
void
row_write(StringInfo out, RowType *row, const Datum *values, const bool *nulls)
{
	int flags = out->len;

	value_reserve(out, row->n);
	for (int i = 0; i < row->n; i++)
	{
		out->data[flags + i] = (char) nulls[i];
		if (!nulls[i])
			value_write(out, &row->types[i], values[i]);
	}
	value_pad(out);
}

/* Values may point into the image.  Returns the image's end. */
const char *
row_read(const char *image, RowType *row, Datum *values, bool *nulls)
{
	const char *cursor = image + row->n;

	for (int i = 0; i < row->n; i++)
	{
		ValueType *type = &row->types[i];

		nulls[i] = image[i] != 0;
		values[i] =
			nulls[i] ? 0 : value_from_stored(type, value_read(type, &cursor));
	}
	return (const char *) MAXALIGN(cursor);
}
