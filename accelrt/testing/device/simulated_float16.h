// What __half and __nv_bfloat16 share. Each operation is done in double, and rounded once.
#pragma once
#include "simulated_cuda.h"

extern "C" double sim_read(const void *bytes, int type, size_t index);
extern "C" void sim_write(void *bytes, int type, size_t index, double value);

#define SIM_OPERATOR(T, T2, op, name) \
    inline T operator op(T a, T b) { return T(double(float(a)) op double(float(b))); } \
    inline T &operator op##=(T &a, T b) { return a = a op b; } \
    inline T2 operator op(T2 a, T2 b) { return {a.x op b.x, a.y op b.y}; } \
    inline T2 &operator op##=(T2 &a, T2 b) { return a = a op b; } \
    inline T __h##name(T a, T b) { return a op b; } \
    inline T2 __h##name##2(T2 a, T2 b) { return a op b; }
#define SIM_COMPARISON(T, op, name) \
    inline bool operator op(T a, T b) { return float(a) op float(b); } \
    inline bool __h##name(T a, T b) { return a op b; }
#define SIM_FUNCTION(T, name, result) \
    inline T name(T value) { \
        double x = float(value); \
        return T(result); \
    }

// `type` is the simulator's number for it, and `word` what its functions call it.
#define SIM_FLOAT16(T, T2, type, word) \
    struct T { \
        uint16_t bits; \
        T() = default; \
        template <typename From, typename = sim::Number<From, From>> T(From value) { \
            sim_write(&bits, type, 0, double(value)); \
        } \
        operator float() const { return sim_read(&bits, type, 0); } \
    }; \
    struct alignas(4) T2 { T x, y; }; \
    SIM_OPERATOR(T, T2, +, add) SIM_OPERATOR(T, T2, -, sub) SIM_OPERATOR(T, T2, *, mul) SIM_OPERATOR(T, T2, /, div) \
    SIM_COMPARISON(T, ==, eq) SIM_COMPARISON(T, !=, neu) SIM_COMPARISON(T, <, lt) SIM_COMPARISON(T, <=, le) \
    SIM_COMPARISON(T, >, gt) SIM_COMPARISON(T, >=, ge) \
    SIM_FUNCTION(T, operator-, -x) SIM_FUNCTION(T, __hneg, -x) SIM_FUNCTION(T, __habs, fabs(x)) \
    SIM_FUNCTION(T, hexp, exp(x)) SIM_FUNCTION(T, hlog, log(x)) SIM_FUNCTION(T, hsqrt, sqrt(x)) \
    SIM_FUNCTION(T, hrsqrt, 1 / sqrt(x)) SIM_FUNCTION(T, hrcp, 1 / x) SIM_FUNCTION(T, htanh, tanh(x)) \
    inline bool __hisnan(T a) { return a != a; } \
    inline bool __hne(T a, T b) { return a < b || a > b; } \
    inline T __hmax(T a, T b) { return fmaxf(a, b); } \
    inline T __hmin(T a, T b) { return fminf(a, b); } \
    inline T __hfma(T a, T b, T c) { return double(float(a)) * float(b) + float(c); } \
    inline T2 __hfma2(T2 a, T2 b, T2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
    inline T __float2##word(float x) { return x; } \
    inline T __float2##word##_rn(float x) { return x; } \
    inline T __double2##word(double x) { return x; } \
    inline T __int2##word##_rn(int x) { return x; } \
    inline float __##word##2float(T x) { return x; } \
    inline unsigned short __##word##_as_ushort(T x) { return x.bits; } \
    inline T __ushort_as_##word(unsigned short bits) { return sim::bits_as<T>(bits); } \
    inline T2 make_##word##2(T x, T y) { return {x, y}; } \
    inline T2 __halves2##word##2(T x, T y) { return {x, y}; } \
    inline T2 __##word##2##word##2(T x) { return {x, x}; } \
    inline T2 __float2##word##2_rn(float x) { return {x, x}; } \
    inline T2 __floats2##word##2_rn(float x, float y) { return {x, y}; } \
    inline T2 __float22##word##2_rn(float2 pair) { return {pair.x, pair.y}; } \
    inline float2 __##word##22float2(T2 pair) { return {pair.x, pair.y}; } \
    inline T __low2##word(T2 pair) { return pair.x; } \
    inline T __high2##word(T2 pair) { return pair.y; } \
    inline float __low2float(T2 pair) { return pair.x; } \
    inline float __high2float(T2 pair) { return pair.y; }
