// Twins of plugins/instructions.cuh, written from the layouts in NVIDIA's PTX manual.
#pragma once

#include <cuda_fp16.h>

#include <deque>

namespace emulation {

struct Copy {
  void* to;
  void const* from;
  int group;
};

// What a thread has asked of the instructions. Rows are kept for longer than any kernel holds a matrix.
struct Requests {
  static constexpr uint32_t kKeptRows = 64;
  std::deque<Copy> copies;
  int groups;
  float rows[kKeptRows][8];
  uint32_t loads;
};

inline std::vector<Requests> requests(1024);

inline void requireAligned(void const* place) { assert(reinterpret_cast<uintptr_t>(place) % 16 == 0); }

}  // namespace emulation

// A copy spoils its place at once, and lands as late as it may, so that a read on either side of it shows.
inline void copyAsync(void* to, void const* from, bool valid) {
  static constexpr uint4 kZeros{};
  emulation::requireAligned(to), emulation::requireAligned(from);
  std::memset(to, 0xFF, 16);
  auto& own = emulation::requests[threadIdx.x];
  own.copies.push_back({to, valid ? from : &kZeros, own.groups});
}

inline void closeCopyGroup() { ++emulation::requests[threadIdx.x].groups; }

template <int kGroupsLeft>
void awaitCopies() {
  auto& own = emulation::requests[threadIdx.x];
  for (; !own.copies.empty() && own.copies.front().group < own.groups - kGroupsLeft; own.copies.pop_front())
    std::memcpy(own.copies.front().to, own.copies.front().from, 16);
}

// Lanes run one after another, so none can be given its share yet. It gets the matrices' numbers instead.
inline void loadMatrices(uint32_t (&matrices)[4], void const* row) {
  emulation::requireAligned(row);
  auto& own = emulation::requests[threadIdx.x];
  uint32_t const load = own.loads++ % own.kKeptRows;
  std::copy_n(static_cast<__half const*>(row), 8, own.rows[load]);
  for (int matrix = 0; matrix < 4; ++matrix) matrices[matrix] = 4 * load + matrix;
}

// A warp's last lane works for all, whose sums are at the same place on their stacks. They see them after the
// next barrier.
[[gnu::noipa]] inline void addProducts(float (&sums)[4], uint32_t const (&left)[4], uint32_t const* right) {
  if (threadIdx.x % 32 != 31) return;
  auto const rowOf = [](uint32_t matrix, int row) {
    return emulation::requests[threadIdx.x - 31 + matrix % 4 * 8 + row].rows[matrix / 4];
  };
  for (int lane = 0; lane < 32; ++lane) {
    auto* const theirs =
        reinterpret_cast<float*>(reinterpret_cast<uintptr_t>(sums) - (31 - lane) * sizeof(emulation::Thread));
    for (int place = 0; place < 4; ++place)
      for (int half = 0; half < 2; ++half) {
        float const* const row = rowOf(left[2 * half + place / 2], lane / 4);
        float const* const column = rowOf(right[half], lane % 4 * 2 + place % 2);
        for (int step = 0; step < 8; ++step) theirs[place] += row[step] * column[step];
      }
  }
}
