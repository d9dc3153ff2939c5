/* MinGW's fmaf() rounds twice, so scalar and vector code would give different bits. */
#include <math.h>
#include <stdint.h>

/* The product is exact in a double. The sum is rounded to odd, which the rounding to a float cannot
 * tell from the exact sum (Boldo and Melquiond, 2008). */
float fmaf(float x, float y, float z) {
    double product = (double)x * y, sum = product + z, taken = sum - product;
    double lost = (product - (sum - taken)) + (z - taken);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if (isfinite(sum) && lost != 0 && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}
