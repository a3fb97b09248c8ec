/* The float types, and the one matrix product under GEMM, convolution and RNNs. */
#include <math.h>

#include "sim.h"

size_t sim_itemsize(sim_type type) { return type == SIM_F64 ? 8 : type == SIM_F32 ? 4 : type < SIM_F32 ? 2 : 1; }

/* Round to nearest even, keeping `bits` bits and no step finer than 2**finest. */
static double round_to(double value, int bits, int finest) {
    int exponent;
    if (!isfinite(value)) return value;
    frexp(value, &exponent);
    int step = exponent - bits < finest ? finest : exponent - bits;
    return ldexp(rint(ldexp(value, -step)), step);
}

double sim_to_tf32(double value) { return round_to(value, 11, -136); }

static double from_half(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                 : ldexp(exponent ? 1024 + fraction : fraction, (exponent ? exponent : 1) - 25);
    return half >> 15 ? -size : size;
}

/* It has no infinity, and one NaN of each sign. */
static double from_e4m3(uint8_t bits) {
    int exponent = bits >> 3 & 15, fraction = bits & 7;
    double size = (bits & 127) == 127 ? NAN : ldexp(exponent ? 8 + fraction : fraction, (exponent ? exponent : 1) - 10);
    return bits >> 7 ? -size : size;
}

static uint16_t to_half(double value) {
    int exponent;
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    double size = round_to(fabs(value), 11, -24);
    if (!(size < 65536)) return sign | (isnan(size) ? 0x7E00 : 0x7C00);
    if (size < 0x1p-14) return sign | (uint16_t)ldexp(size, 24);
    double fraction = frexp(size, &exponent);
    return sign | (exponent + 14) << 10 | ((uint16_t)ldexp(fraction, 11) & 1023);
}

typedef union {
    float real;
    uint32_t bits;
} single;

double sim_read(const void *bytes, sim_type type, size_t index) {
    if (type == SIM_F64) return ((const double *)bytes)[index];
    if (type == SIM_F32) return ((const float *)bytes)[index];
    if (type == SIM_E4M3) return from_e4m3(((const uint8_t *)bytes)[index]);
    if (type == SIM_E5M2) return from_half(((const uint8_t *)bytes)[index] << 8);
    uint16_t bits = ((const uint16_t *)bytes)[index];
    return type == SIM_F16 ? from_half(bits) : (single){.bits = (uint32_t)bits << 16}.real;
}

void sim_write(void *bytes, sim_type type, size_t index, double value) {
    if (type == SIM_F64) ((double *)bytes)[index] = value;
    else if (type == SIM_F32) ((float *)bytes)[index] = value;
    else ((uint16_t *)bytes)[index] = type == SIM_F16 ? to_half(value) : (single){round_to(value, 8, -133)}.bits >> 16;
}

double sim_scale(const void *factor, sim_type type) { return sim_read(factor, type == SIM_F64 ? SIM_F64 : SIM_F32, 0); }

double *sim_load(const void *address, sim_type type, size_t count, bool tf32) {
    const void *bytes = sim_device_bytes(address, count * sim_itemsize(type));
    double *values = bytes ? malloc(count * sizeof(double)) : NULL;
    for (size_t index = 0; values && index < count; index++) {
        values[index] = sim_read(bytes, type, index);
        if (tf32) values[index] = sim_to_tf32(values[index]);
    }
    return values;
}

void sim_multiply_add(size_t m, size_t n, size_t k, const double *a, const double *b, double *out) {
    for (size_t row = 0; row < m; row++)
        for (size_t inner = 0; inner < k; inner++) {
            double factor = a[row * k + inner], *restrict sums = out + row * n;
            const double *restrict line = b + inner * n;
            for (size_t column = 0; column < n; column++) sums[column] += factor * line[column];
        }
}
