#pragma once

// Marks logic for one element that the CPU and CUDA kernels share, so that they cannot disagree.
// A constexpr function needs no mark.
#ifdef __CUDACC__
#define SHARDLINE_HOST_DEVICE __host__ __device__
#else
#define SHARDLINE_HOST_DEVICE
#endif
