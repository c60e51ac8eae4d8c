/* Lists of weights, one for each rank, as text: "3,1", and with runs "100x8,35x2". */
#ifndef SW_MESH_WEIGHTS_H
#define SW_MESH_WEIGHTS_H

#include "base/numbers.h"

/* Returns how many the text has, and stores as many as there is room for; or -1 if it is not such a list of
 * numbers from 0. */
int64_t sw_weights_parse(const char *text, double *weights, int64_t capacity);

/* Appends them, or "equal" for NULL. */
void sw_weights_describe(const double *weights, int n, char *text, size_t capacity);

#endif
