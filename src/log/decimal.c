/*
 * decimal.c
 *	  Converting between decimals and numerics.
 *
 * This reads and writes numeric's short on-disk form, which pg_upgrade keeps
 * fixed: a 16-bit header and then base-10000 words, the first of which counts
 * 10000^weight.  Neither the first word nor the last is zero.
 */
#include "postgres.h"

#include "common/int.h"

#include "log/decimal.h"

#define FORM_MASK 0xC000
#define FORM_SHORT 0x8000
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_SHIFT 7
#define SHORT_WEIGHT_MASK 0x7F
#define SHORT_SCALE(header) (((header) >> SHORT_SCALE_SHIFT) & 0x3F)
#define SHORT_WEIGHT(header) (((header) &0x3F) - ((header) &0x40))

#define WORD_BASE 10000
#define WORD_DIGITS 4

/* Enough for any int64, wherever its decimal point is. */
#define MAX_WORDS 6

typedef struct ShortNumeric
{
	int32 vl_len_;
	uint16 header;
	uint16 words[MAX_WORDS];
} ShortNumeric;

const int64 powers_of_ten[] = {1,
							   10,
							   100,
							   1000,
							   10000,
							   100000,
							   1000000,
							   10000000,
							   100000000,
							   1000000000,
							   10000000000,
							   100000000000,
							   1000000000000,
							   10000000000000,
							   100000000000000,
							   1000000000000000,
							   10000000000000000};

/* Takes an untoasted numeric, and returns false if it is beyond the limits. */
bool
decimal_from_numeric(Datum numeric, Decimal *decimal)
{
	const char *data = VARDATA_ANY(DatumGetPointer(numeric));
	int nwords =
		(int) (VARSIZE_ANY_EXHDR(DatumGetPointer(numeric)) / sizeof(uint16)) -
		1;
	int64 digits = 0;
	uint16 header;
	uint16 word;
	int zeros;

	memcpy(&header, data, sizeof(header));
	decimal->scale = SHORT_SCALE(header);
	zeros = (SHORT_WEIGHT(header) + 1 - nwords) * WORD_DIGITS + decimal->scale;
	if ((header & FORM_MASK) != FORM_SHORT ||
		decimal->scale > MAX_DECIMAL_SCALE ||
		nwords > MAX_DECIMAL_DIGITS / WORD_DIGITS ||
		abs(zeros) > MAX_DECIMAL_DIGITS)
		return false;

	for (int i = 1; i <= nwords; i++)
	{
		memcpy(&word, data + i * sizeof(word), sizeof(word));
		digits = digits * WORD_BASE + word;
	}

	/* The last word is filled up with zeros that the scale does not show. */
	if (zeros < 0)
		digits /= powers_of_ten[-zeros];
	else if (pg_mul_s64_overflow(digits, powers_of_ten[zeros], &digits))
		return false;
	decimal->digits = header & SHORT_NEGATIVE ? -digits : digits;
	return digits < powers_of_ten[MAX_DECIMAL_DIGITS];
}

static Datum
build_numeric(ShortNumeric *numeric, Decimal decimal)
{
	uint64 rest =
		decimal.digits < 0 ? -(uint64) decimal.digits : (uint64) decimal.digits;
	int partial = decimal.scale % WORD_DIGITS;
	int weight = -decimal.scale / WORD_DIGITS - 1;
	uint16 words[MAX_WORDS]; /* from the last to the first */
	int nwords = 0;

	if (partial > 0)
	{
		words[0] = rest % powers_of_ten[partial] *
				   powers_of_ten[WORD_DIGITS - partial];
		nwords += words[0] != 0;
		rest /= powers_of_ten[partial];
	}
	for (; rest != 0; rest /= WORD_BASE, weight++)
	{
		words[nwords] = rest % WORD_BASE;
		nwords += nwords > 0 || words[0] != 0;
	}

	SET_VARSIZE(numeric,
				offsetof(ShortNumeric, words) + nwords * sizeof(uint16));
	numeric->header = FORM_SHORT | (decimal.digits < 0 ? SHORT_NEGATIVE : 0) |
					  decimal.scale << SHORT_SCALE_SHIFT |
					  (nwords > 0 ? weight & SHORT_WEIGHT_MASK : 0);
	for (int i = 0; i < nwords; i++)
		numeric->words[i] = words[nwords - 1 - i];
	return PointerGetDatum(numeric);
}

/* The digits may be any int64. */
Datum
decimal_to_numeric(Decimal decimal)
{
	return build_numeric(palloc(sizeof(ShortNumeric)), decimal);
}

Datum *
decimals_to_numerics(const Datum *digits, int scale, int n)
{
	ShortNumeric *numerics = palloc(n * sizeof(ShortNumeric));
	Datum *values = palloc(n * sizeof(Datum));

	for (int i = 0; i < n; i++)
		values[i] = build_numeric(&numerics[i],
								  (Decimal){DatumGetInt64(digits[i]), scale});
	return values;
}
