// The headers in this folder stand in for CUDA's, so that the real kernels run on the CPU.
// A block's threads are coroutines. Each runs alone up to its next barrier, so a missing one shows.
#pragma once

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
enum cudaError_t { cudaSuccess };
inline char const* cudaGetErrorString(cudaError_t) { return "no error"; }
