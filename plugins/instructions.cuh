// The GPU's instructions that CUDA C++ does not offer. tests/plugins/emulation has a twin of each.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace keyhop {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kTuring = true;
#else
constexpr bool kTuring = false;
#endif

#ifdef __CUDACC__

__device__ __forceinline__ uint32_t sharedAddress(void const* place) {
  return __cvta_generic_to_shared(place);
}

// Starts to copy 16 bytes, or zeros if not `valid`, into shared memory. Not on Turing.
__device__ __forceinline__ void copyAsync(void* to, void const* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void closeCopyGroup() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kGroupsLeft>
__device__ __forceinline__ void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

// A warp loads four 8x8 matrices of FP16. Each lane names one row, and the first eight lanes the first
// matrix.
__device__ __forceinline__ void loadMatrices(uint32_t (&matrices)[4], void const* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(sharedAddress(row))
               : "memory");
}

// A warp adds the dot products of 16 rows with 8 others, each 16 deep. The matrices of `left` go down and
// then deeper, and those of `right` deeper. A lane's sums are at row lane / 4 and 8 rows on, and in each, at
// column 2 * (lane % 4) and the next.
__device__ __forceinline__ void addProducts(float (&sums)[4], uint32_t const (&left)[4],
                                            uint32_t const* right) {
  if constexpr (kTuring)
    for (int half = 0; half < 2; ++half)
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
          "{%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(right[half]));
  else
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

#endif

}  // namespace keyhop
