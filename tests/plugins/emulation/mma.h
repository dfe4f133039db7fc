// Warp-wide matrix products, with their alignment rules. Each warp's first lane does all of the work.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int M, int N, int K, typename Element, typename Order>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  float values[16][16];
};

template <typename Work>
void forEachPlace(Work work) {
  if (threadIdx.x % 32 == 0)
    for (int place = 0; place < 256; ++place) work(place / 16, place % 16);
}

template <typename Element>
void requireAligned(Element const* memory, unsigned pitch) {
  assert(reinterpret_cast<uintptr_t>(memory) % 32 == 0 && pitch * sizeof(Element) % 16 == 0);
}

template <typename Fragment>
void fill_fragment(Fragment& matrix, float value) {
  forEachPlace([&](int row, int column) { matrix.values[row][column] = value; });
}

template <typename Use, typename Order>
void load_matrix_sync(fragment<Use, 16, 16, 16, __half, Order>& matrix, __half const* memory,
                      unsigned pitch) {
  requireAligned(memory, pitch);
  forEachPlace([&](int row, int column) {
    matrix.values[row][column] =
        memory[std::is_same_v<Order, row_major> ? row * pitch + column : column * pitch + row];
  });
}

template <typename Fragment>
void store_matrix_sync(float* memory, Fragment const& matrix, unsigned pitch, layout_t) {
  requireAligned(memory, pitch);
  forEachPlace([&](int row, int column) { memory[row * pitch + column] = matrix.values[row][column]; });
}

template <typename Sum, typename Left, typename Right>
void mma_sync(Sum& result, Left const& left, Right const& right, Sum const& start) {
  forEachPlace([&](int row, int column) {
    float sum = start.values[row][column];
    for (int step = 0; step < 16; ++step) sum += left.values[row][step] * right.values[step][column];
    result.values[row][column] = sum;
  });
}

}  // namespace nvcuda::wmma
