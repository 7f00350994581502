"""Math functions as LLVM IR on vectors of float32 and float64.

They are accurate to a few units in the last place (ULP). The result in a lane depends neither on the other lanes nor on
their number. Rare arguments, such as the sine of a huge number, go to the C library through `defer_to_libm`.
"""
