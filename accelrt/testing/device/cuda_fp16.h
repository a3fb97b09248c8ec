// The simulator's stand-in for the toolkit's header of this name.
#pragma once
#include "simulated_float16.h"

SIM_FLOAT16(__half, __half2, 0, half)
using half = __half;
using half2 = __half2;
