// One thread block's part of a matrix product, summed in FP32: on tensor cores for FP16, exactly for FP32.
#pragma once

#include "tile_feed.cuh"

namespace keyhop {

// Each of four warps holds a quarter, in pieces of 16 rows by 8 columns, laid out as `addProducts` has them.
template <typename T>
class TileProduct {
  static constexpr int kSide = kTileSide / 2, kDown = kSide / 16, kAcross = kSide / 8;

 public:
  // The column that a row of weights gives. This order leaves each lane eight neighbouring columns in every
  // 32, so that it stores whole packs straight from its registers.
  static __device__ __forceinline__ int columnOf(int row) {
    return row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;
  }

  template <typename Feed>
  __device__ __forceinline__ void addAll(Feed& feed) {
    if constexpr (std::is_same_v<T, float>) {
      for (int left = feed.tiles(); left > 0; --left) addExactly(feed.next());
    } else {
      // Each half of a tile is loaded while the half before it is multiplied.
      Tile<T> const* tile = &feed.next();
      Slice first = load(*tile, 0);
#pragma unroll 1
      for (int left = feed.tiles(); left > 0; --left) {
        Slice const second = load(*tile, 2);
        add(first);
        tile = &feed.next();
        first = load(*tile, 0);
        add(second);
      }
    }
  }

  // Calls emit(row, first column, pack) for each of this thread's packs of sums.
  template <typename Emit>
  __device__ __forceinline__ void finish(Emit emit) const {
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 2 * kDown; ++row)
#pragma unroll
      for (int first = 0; first < 2 * kAcross; first += Pack<T>::kSize) {
        Pack<T> pack;
#pragma unroll
        for (int index = 0; index < Pack<T>::kSize; ++index)
          pack.values[index] = static_cast<T>(mSums[row / 2][(first + index) / 2][row % 2 * 2 + index % 2]);
        emit(mFirstRow + 8 * row + mLane / 4, mFirstColumn + first / 8 * 32 + mLane % 4 * 8 + first % 8,
             pack);
      }
  }

 private:
  // Two packs deep, as matrices of 8 by 8.
  struct Slice {
    uint32_t features[kDown][4], weights[kAcross / 2][4];
  };

  __device__ __forceinline__ Slice load(Tile<T> const& tile, int pack) const {
    auto const* features = &tile.packs[tile.at(mFirstRow + mLane % 16, pack + mLane / 16)];
    auto const* weights =
        &tile.packs[tile.at(kTileSide + mFirstColumn + mLane / 16 * 8 + mLane % 8, pack + mLane / 8 % 2)];
    Slice slice;
#pragma unroll
    for (int piece = 0; piece < kDown; ++piece) {
      loadMatrices(slice.features[piece], features + 16 * piece * kTilePacks);
      loadMatrices(slice.weights[piece], weights + 16 * piece * kTilePacks);
    }
    return slice;
  }

  __device__ __forceinline__ void add(Slice const& slice) {
#pragma unroll
    for (int across = 0; across < kAcross; ++across)
#pragma unroll
      for (int down = 0; down < kDown; ++down)
        addProducts(mSums[down][across], slice.features[down], &slice.weights[across / 2][across % 2 * 2]);
  }

  __device__ __forceinline__ void addExactly(Tile<T> const& tile) {
#pragma unroll 1
    for (int pack = 0; pack < kTilePacks; ++pack) {
      Pack<T> features[2 * kDown];
#pragma unroll
      for (int row = 0; row < 2 * kDown; ++row)
        features[row] = tile.packs[tile.at(mFirstRow + mLane / 4, pack) + 8 * row * kTilePacks];
#pragma unroll
      for (int column = 0; column < 2 * kAcross; ++column) {
        int const first = tile.at(kTileSide + mFirstColumn + mLane % 4 * 2 + column % 2, pack);
        Pack<T> const weights = tile.packs[first + column / 2 * 8 * kTilePacks];
#pragma unroll
        for (int index = 0; index < Pack<T>::kSize; ++index)
#pragma unroll
          for (int row = 0; row < 2 * kDown; ++row)
            mSums[row / 2][column / 2][row % 2 * 2 + column % 2] +=
                features[row].values[index] * weights.values[index];
      }
    }
  }

  float mSums[kDown][kAcross][4]{};
  int const mLane = threadIdx.x % 32;
  int const mFirstRow = threadIdx.x / 32 % 2 * kSide, mFirstColumn = threadIdx.x / 64 * kSide;
};

}  // namespace keyhop
