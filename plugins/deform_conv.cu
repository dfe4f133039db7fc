// Deformable convolution as one matrix product of cells by filters, over taps and channels.
// Samples go straight into shared memory, so the matrix of columns never exists.
#include <algorithm>

#include "tile_product.cuh"

namespace keyhop {
namespace {

// A small map has too few tiles to fill a GPU, so its taps are shared out, up to this many blocks.
constexpr int kMostSplitBlocks = 288;

template <typename T, bool kChannelsLast>
__device__ __forceinline__ void writeResult(DeformConv const& conv, int position, int filter, float sum) {
  Layout<T, kChannelsLast> const layout{conv.out.channels, conv.out.height * conv.out.width};
  static_cast<T*>(conv.result)[layout.at(position / layout.cells, filter, position % layout.cells)] =
      static_cast<T>(sum + static_cast<float>(static_cast<T const*>(conv.bias)[filter]));
}

// Where one tap of one output cell reads. Offsets are y then x for each tap, as torchvision has them.
__device__ __forceinline__ Corners tapCorners(DeformConv const& conv, int item, int cell, int tap) {
  int const cells = conv.out.height * conv.out.width;
  float const* offset = conv.offsets + 2 * (item * conv.kernelHeight * conv.kernelWidth + tap) * cells + cell;
  int const x = cell % conv.out.width * conv.stride - conv.padding + tap % conv.kernelWidth * conv.dilation;
  int const y = cell / conv.out.width * conv.stride - conv.padding + tap / conv.kernelWidth * conv.dilation;
  return cornersAt(x + offset[cells], y + offset[0], conv.in.width, conv.in.height);
}

// Blocks run over positions (the cells of all items), filters, and shares of the taps.
template <typename T, bool kChannelsLast>
__global__ void __launch_bounds__(kTileThreads) convolve(DeformConv conv, float* partialSums) {
  constexpr int kFilterRounds = kTileFilters / kTileCells;
  static_assert(kTileCells * kTilePacks == kTileThreads, "Each thread samples one pack of a tile.");
  __shared__ Tile<T> tile;
  int const cells = conv.out.height * conv.out.width, positions = conv.out.batch * cells;
  int const taps = conv.kernelHeight * conv.kernelWidth, ownTaps = taps / gridDim.z;
  Layout<T, kChannelsLast> const features{conv.in.channels, conv.in.height * conv.in.width};
  Layout<T, kChannelsLast> const weight{conv.in.channels, taps};

  // Rows past the end repeat the last one, and their sums are dropped.
  int const firstPosition = blockIdx.x * kTileCells, firstFilter = blockIdx.y * kTileFilters;
  int const row = threadIdx.x / kTilePacks, column = threadIdx.x % kTilePacks * Pack<T>::kSize;
  int const position = min(firstPosition + row, positions - 1), item = position / cells;

  int tap = blockIdx.z * ownTaps, depth = 0;
  Corners corners;
  Neighbours<T> neighbours;
  Pack<T> filters[kFilterRounds];
  auto const fetch = [&] {
    if (depth == 0) corners = tapCorners(conv, item, position % cells, tap);
    neighbours = features.gather(conv.features, item, depth + column, corners);
#pragma unroll
    for (int round = 0; round < kFilterRounds; ++round) {
      int const filter = min(firstFilter + round * kTileCells + row, conv.out.channels - 1);
      filters[round] = weight.load(conv.weight, filter, depth + column, tap);
    }
    depth += Tile<T>::kDepth;
    if (depth >= conv.in.channels) depth = 0, ++tap;
  };

  TileProduct<T> product;
  fetch();
  for (int left = ownTaps * divideUp(conv.in.channels, Tile<T>::kDepth); left > 0; --left) {
    features.storePack(&tile.samples[row][column], neighbours.blend(corners));
#pragma unroll
    for (int round = 0; round < kFilterRounds; ++round)
      weight.storePack(&tile.filters[round * kTileCells + row][column], filters[round]);
    __syncthreads();
    // The next tile's loads are in flight while this one is multiplied.
    if (left > 1) fetch();
    product.add(tile);
    __syncthreads();
  }

  product.finish(tile, [&](int down, int across, float sum) {
    int const at = firstPosition + down, filter = firstFilter + across;
    if (at >= positions || filter >= conv.out.channels) return;
    if (gridDim.z == 1)
      writeResult<T, kChannelsLast>(conv, at, filter, sum);
    else
      partialSums[(blockIdx.z * positions + at) * conv.out.channels + filter] = sum;
  });
}

// In a fixed order, not with atomics, so that every run gives the same result.
template <typename T, bool kChannelsLast>
__global__ void __launch_bounds__(kTileThreads)
    addShares(DeformConv conv, float const* partialSums, int results, int shares) {
  int const result = blockIdx.x * kTileThreads + threadIdx.x;
  if (result >= results) return;
  float sum = 0;
  for (int share = 0; share < shares; ++share) sum += partialSums[share * results + result];
  writeResult<T, kChannelsLast>(conv, result / conv.out.channels, result % conv.out.channels, sum);
}

}  // namespace

size_t deformConvWorkspaceBytes() { return sizeof(float) * kMostSplitBlocks * kTileCells * kTileFilters; }

cudaError_t launchDeformConv(DeformConv const& conv, Storage storage, void* workspace, cudaStream_t stream) {
  int const positions = conv.out.batch * conv.out.height * conv.out.width,
            results = positions * conv.out.channels;
  int const down = divideUp(positions, kTileCells), across = divideUp(conv.out.channels, kTileFilters);
  int const taps = conv.kernelHeight * conv.kernelWidth;
  int shares = std::clamp(kMostSplitBlocks / (down * across), 1, taps);
  while (taps % shares) --shares;
  auto* const partialSums = static_cast<float*>(workspace);
  return forStorage(storage, [&](auto element, auto channelsLast) {
    using T = decltype(element);
    constexpr bool kChannelsLast = decltype(channelsLast)::value;
    cudaError_t const status = launch(convolve<T, kChannelsLast>, dim3(down, across, shares), kTileThreads,
                                      stream, conv, partialSums);
    if (status != cudaSuccess || shares == 1) return status;
    return launch(addShares<T, kChannelsLast>, dim3(divideUp(results, kTileThreads)), kTileThreads, stream,
                  conv, partialSums, results, shares);
  });
}

}  // namespace keyhop
