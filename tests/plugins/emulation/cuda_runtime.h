#pragma once

#include <cuda_runtime_api.h>
#include <ucontext.h>

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

using std::min;

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) uint4 {
  uint32_t words[4];
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline dim3 threadIdx, blockIdx, gridDim;

inline uint4 __ldg(uint4 const* place) {
  assert(reinterpret_cast<uintptr_t>(place) % sizeof(uint4) == 0);
  return *place;
}

namespace emulation {

struct Thread {
  ucontext_t context;
  bool finished;
  alignas(16) char stack[1 << 17];
};

inline std::vector<Thread> threads(1024);
inline ucontext_t scheduler;
inline std::function<void()> kernel;

inline void runThread() {
  kernel();
  threads[threadIdx.x].finished = true;
}

inline void runBlock(unsigned size) {
  for (unsigned index = 0; index < size; ++index) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    thread.context.uc_link = &scheduler;
    thread.finished = false;
    makecontext(&thread.context, runThread, 0);
  }
  while (!threads[0].finished) {
    for (threadIdx.x = 0; threadIdx.x < size; ++threadIdx.x)
      swapcontext(&scheduler, &threads[threadIdx.x].context);
    // Every thread must reach every barrier.
    for (unsigned index = 1; index < size; ++index) assert(threads[index].finished == threads[0].finished);
  }
}

}  // namespace emulation

#include <emulated_instructions.h>

inline void __syncthreads() { swapcontext(&emulation::threads[threadIdx.x].context, &emulation::scheduler); }
inline void __syncwarp() { __syncthreads(); }

template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(cudaLaunchConfig_t const* config, Kernel kernel, Arguments... arguments) {
  gridDim = config->gridDim;
  assert(gridDim.x * gridDim.y * gridDim.z > 0);
  emulation::kernel = [&] { kernel(arguments...); };
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) emulation::runBlock(config->blockDim.x);
  return cudaSuccess;
}
