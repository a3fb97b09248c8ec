/* The headers in this folder are accelrt's own declarations of the vendor ABIs.
   tools/abi.py reads them, so they keep to a small subset of C: typedefs, enums
   with explicit values, flat structs, and one function to a line. Helper types
   that the vendor leaves unnamed start with accelrt_. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

/* A library that lacks such a function still loads. */
#define OPTIONAL
