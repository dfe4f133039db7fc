// One thread block's part of a matrix product, summed in FP32: on tensor cores for FP16, exactly for FP32.
#pragma once

#include <mma.h>

#include "maps.cuh"

namespace keyhop {

constexpr int kTileThreads = 256;
// Wide, because a sample costs four loads and is then used once for each filter of the tile.
constexpr int kTileCells = 64;
constexpr int kTileFilters = 256;
constexpr int kTilePacks = 4;

// The two factors, in shared memory. A spare pack on each row spreads the rows over the banks.
template <typename T>
struct alignas(32) Tile {
  static constexpr int kDepth = kTilePacks * Pack<T>::kSize;
  static constexpr int kPitch = kDepth + Pack<T>::kSize;
  T samples[kTileCells][kPitch];
  T filters[kTileFilters][kPitch];
};

// `add` takes one tile. `finish` calls emit(cell, filter, sum) for each sum, and may overwrite the tile.
template <typename T>
struct TileProduct;

// Each of eight warps holds 32 cells by 64 filters.
template <>
struct TileProduct<__half> {
  static constexpr int kSide = 16, kDown = 2, kAcross = 4;
  template <typename Use, typename Element, typename Order = void>
  using Fragment = nvcuda::wmma::fragment<Use, kSide, kSide, kSide, Element, Order>;

  Fragment<nvcuda::wmma::accumulator, float> sums[kDown][kAcross];
  int const warp = threadIdx.x / 32;
  int const firstCell = warp % 2 * kDown * kSide, firstFilter = warp / 2 * kAcross * kSide;

  __device__ __forceinline__ TileProduct() {
    for (auto& row : sums)
      for (auto& sum : row) nvcuda::wmma::fill_fragment(sum, 0.F);
  }

  __device__ __forceinline__ void add(Tile<__half> const& tile) {
    using namespace nvcuda::wmma;
#pragma unroll
    for (int depth = 0; depth < tile.kDepth; depth += kSide) {
      Fragment<matrix_a, __half, row_major> samples[kDown];
#pragma unroll
      for (int down = 0; down < kDown; ++down)
        load_matrix_sync(samples[down], &tile.samples[firstCell + down * kSide][depth], tile.kPitch);
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        Fragment<matrix_b, __half, col_major> filters;
        load_matrix_sync(filters, &tile.filters[firstFilter + across * kSide][depth], tile.kPitch);
#pragma unroll
        for (int down = 0; down < kDown; ++down)
          mma_sync(sums[down][across], samples[down], filters, sums[down][across]);
      }
    }
  }

  // Which lane holds which sum is unspecified, so each fragment passes through shared memory.
  template <typename Emit>
  __device__ __forceinline__ void finish(Tile<__half>& tile, Emit emit) {
    float* const square = reinterpret_cast<float*>(&tile) + warp * kSide * kSide;
#pragma unroll
    for (int down = 0; down < kDown; ++down)
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        nvcuda::wmma::store_matrix_sync(square, sums[down][across], kSide, nvcuda::wmma::mem_row_major);
        __syncwarp();
#pragma unroll 1
        for (int place = threadIdx.x % 32; place < kSide * kSide; place += 32)
          emit(firstCell + down * kSide + place / kSide, firstFilter + across * kSide + place % kSide,
               square[place]);
        __syncwarp();
      }
  }
};

// Each warp holds 8 cells, and each of its lanes every 32nd filter.
template <>
struct TileProduct<float> {
  static constexpr int kSide = 8;
  float sums[kSide][kSide]{};
  int const firstCell = threadIdx.x / 32 * kSide, firstFilter = threadIdx.x % 32;

  __device__ __forceinline__ void add(Tile<float> const& tile) {
#pragma unroll 1
    for (int depth = 0; depth < tile.kDepth; depth += Pack<float>::kSize)
#pragma unroll
      for (int across = 0; across < kSide; ++across) {
        auto const filter =
            reinterpret_cast<Pack<float> const&>(tile.filters[firstFilter + 32 * across][depth]);
#pragma unroll
        for (int down = 0; down < kSide; ++down) {
          auto const sample = reinterpret_cast<Pack<float> const&>(tile.samples[firstCell + down][depth]);
          for (int lane = 0; lane < Pack<float>::kSize; ++lane)
            sums[down][across] += sample.values[lane] * filter.values[lane];
        }
      }
  }

  template <typename Emit>
  __device__ __forceinline__ void finish(Tile<float>&, Emit emit) {
#pragma unroll
    for (int down = 0; down < kSide; ++down)
#pragma unroll
      for (int across = 0; across < kSide; ++across)
        emit(firstCell + down, firstFilter + 32 * across, sums[down][across]);
  }
};

}  // namespace keyhop
