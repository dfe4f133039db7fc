// Brings the two factors of a matrix product into shared memory, a few channels at a time, ahead of their
// use.
#pragma once

#include "instructions.cuh"
#include "maps.cuh"

namespace keyhop {

constexpr int kTileThreads = 128;
// A block multiplies this many rows of features by as many rows of weights.
constexpr int kTileSide = 128;
constexpr int kTilePacks = 4;

// Rows of features, and then rows of weights.
template <typename T>
struct Tile {
  static constexpr int kDepth = kTilePacks * Pack<T>::kSize;
  Pack<T> packs[2 * kTileSide * kTilePacks];

  // Each row's packs are shuffled, so that the same pack of eight rows lies in eight different banks.
  static __device__ __forceinline__ int at(int row, int pack) {
    return row * kTilePacks + (pack ^ (row / 2 % kTilePacks));
  }
};

// A factor's rows are the cells of its items.
template <typename T, bool kChannelsLast>
struct Factor {
  Layout<T, kChannelsLast> layout;
  T const* data;
};

template <typename T, bool kChannelsLast>
class TileFeed {
  // Where packs cannot be copied in the background, they wait in registers, and only one tile fits there.
  static constexpr bool kAsync = kChannelsLast && !kTuring;
  static constexpr int kAhead = kAsync ? 2 : 1;
  static constexpr int kRowsAtOnce = kTileThreads / kTilePacks, kRounds = kTileSide / kRowsAtOnce;

 public:
  // At most 48 KB, which every GPU gives a block without being asked.
  static constexpr int kStages = kAhead + 1;

  // `rowStart(factor, row)` is the index in that factor of the first channel of a row of the tile.
  template <typename RowStart>
  __device__ __forceinline__ TileFeed(Tile<T>* stages, Factor<T, kChannelsLast> const (&factors)[2],
                                      RowStart rowStart)
      : mStages(stages), mFactors(factors) {
#pragma unroll
    for (int round = 0; round < 2 * kRounds; ++round)
      mRowStarts[round] = rowStart(round / kRounds, threadIdx.x / kTilePacks + round % kRounds * kRowsAtOnce);
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage) request(stage);
  }

  __device__ __forceinline__ ~TileFeed() {
    if constexpr (kAsync) awaitCopies<0>();
  }

  __device__ __forceinline__ int tiles() const {
    return divideUp(mFactors[0].layout.channels, Tile<T>::kDepth);
  }

  // Waits for the next tile, which is zeros past the last channel. The one before must no longer be read.
  __device__ __forceinline__ Tile<T> const& next() {
    int const spent = mStage;
    mStage = mStage == kStages - 1 ? 0 : mStage + 1;
    if constexpr (kAsync) {
      awaitCopies<kAhead - 1>();
    } else {
#pragma unroll
      for (int round = 0; round < 2 * kRounds; ++round) storePack(place(mStage, round), mHeld[round]);
    }
    __syncthreads();
    request(spent);
    return mStages[mStage];
  }

 private:
  __device__ __forceinline__ T* place(int stage, int round) const {
    int const first = Tile<T>::at(threadIdx.x / kTilePacks, threadIdx.x % kTilePacks);
    return mStages[stage].packs[first + round * kTileThreads].values;
  }

  __device__ __forceinline__ void request(int stage) {
#pragma unroll
    for (int round = 0; round < 2 * kRounds; ++round) {
      auto const& [layout, data] = mFactors[round / kRounds];
      T const* const row = data + mRowStarts[round];
      if constexpr (kAsync)
        copyAsync(place(stage, round), row + mChannel, mChannel < layout.channels);
      else
        mHeld[round] = layout.load(row, 0, mChannel, 0);
    }
    if constexpr (kAsync) closeCopyGroup();
    mChannel += Tile<T>::kDepth;
  }

  Tile<T>* const mStages;
  Factor<T, kChannelsLast> const (&mFactors)[2];
  int mRowStarts[2 * kRounds];
  Pack<T> mHeld[2 * kRounds];
  int mStage = kStages - 1, mChannel = threadIdx.x % kTilePacks * Pack<T>::kSize;
};

}  // namespace keyhop
