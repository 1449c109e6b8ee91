// Functions that vectorize, with glibc's vector exponential.
#pragma once

#pragma omp declare simd notinbranch
extern "C" float expf(float) noexcept __attribute__((const));

// Beyond this range no result here changes, and the exponential takes a slow path. A NaN stays.
inline float bounded_exp(float x) { return expf(x < -80 ? -80 : x > 80 ? 80 : x); }

inline float times_sigmoid(float value, float of) { return value / (1 + bounded_exp(-of)); }

inline float swiglu(float gate, float value) { return times_sigmoid(gate * value, gate); }
