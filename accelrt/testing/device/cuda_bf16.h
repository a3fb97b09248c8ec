// The simulator's stand-in for the toolkit's header of this name.
#pragma once
#include "simulated_float16.h"

SIM_FLOAT16(__nv_bfloat16, __nv_bfloat162, 1, bfloat16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
