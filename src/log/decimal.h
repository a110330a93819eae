/*
 * decimal.h
 *	  Everyday numerics, as integers with a number of decimals.
 */
#ifndef STREAMWIN_DECIMAL_H
#define STREAMWIN_DECIMAL_H

#include "log/value.h"

#define MAX_DECIMAL_SCALE 8
#define MAX_DECIMAL_DIGITS 16

/* Stands for digits / 10^scale, shown with that many decimals. */
typedef struct Decimal
{
	int64 digits;
	int scale;
} Decimal;

extern const int64 powers_of_ten[MAX_DECIMAL_DIGITS + 1];

extern bool decimal_from_numeric(Datum numeric, Decimal *decimal);
extern Datum decimal_to_numeric(Decimal decimal);
extern Datum *decimals_to_numerics(const Datum *digits, int scale, int n);

#endif /* STREAMWIN_DECIMAL_H */
