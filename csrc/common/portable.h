#pragma once

// Marks code that both libraries share: it runs on the GPU in one, and on the CPU in the other.
#ifdef __CUDACC__
#define PYG_PORTABLE __device__ __forceinline__
#else
#define PYG_PORTABLE inline
#endif
