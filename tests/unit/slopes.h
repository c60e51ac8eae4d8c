/* Gradients against central differences. */
#ifndef SW_TESTS_UNIT_SLOPES_H
#define SW_TESTS_UNIT_SLOPES_H

#include <stddef.h>

typedef struct slopes {
    const char *name;
    double (*loss)(void *user); /* at `weights` */
    void *user;
    float *weights;
    float distance;            /* to either side */
    double absolute, relative; /* the tolerance's two terms */
    double largest;            /* of the slopes so far */
} slopes;

void check_slope(slopes *s, size_t weight, double gradient);

#endif
