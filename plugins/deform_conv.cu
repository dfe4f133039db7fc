// Deformable convolution, multiplied first and sampled after. Sampling is linear, so the order is free.
//
// Each input cell is multiplied by each tap of each filter. That is a plain matrix product, with nothing to
// gather in its loop, and wide enough to fill a GPU from a small map. Then each output cell adds up one
// sample of each tap's products. At stride 1, that takes as many multiplications as the usual order.
#include <algorithm>

#include "tile_product.cuh"

namespace keyhop {
namespace {

// A large batch goes in passes whose products take at most this, or one item at a time.
constexpr size_t kPassBytes = 32 << 20;
constexpr int kSampledCells = 8, kTapsAtOnce = 9, kTapsInFlight = 3;

// Channels-last maps over the input's cells, with a run of whole packs of filters for each tap.
struct Products {
  int taps, filters;
  void* data;

  KEYHOP_SHARED int channels() const { return taps * filters; }
};

Products productsOf(Shape weight, int elementBytes, void* data) {
  int const pack = kPackBytes / elementBytes;
  return {weight.height * weight.width, divideUp(weight.batch, pack) * pack, data};
}

size_t itemBytes(Shape in, Products const& products, int elementBytes) {
  return static_cast<size_t>(in.height) * in.width * products.channels() * elementBytes;
}

// Blocks run over the cells of all items, and over the products' channels.
template <typename T, bool kChannelsLast>
__global__ void __launch_bounds__(kTileThreads, 2) multiply(DeformConv conv, Products products) {
  using Feed = TileFeed<T, kChannelsLast>;
  __shared__ Tile<T> stages[Feed::kStages];
  int const cells = conv.in.height * conv.in.width, rows = conv.in.batch * cells,
            columns = products.channels();
  int const firstRow = blockIdx.x * kTileSide, firstColumn = blockIdx.y * kTileSide;
  Factor<T, kChannelsLast> const factors[] = {
      {{conv.in.channels, cells}, static_cast<T const*>(conv.features)},
      {{conv.in.channels, products.taps}, static_cast<T const*>(conv.weight)}};

  // Rows and filters past the end repeat the last one, and their sums are never used.
  Feed feed(stages, factors, [&](int factor, int row) {
    if (factor == 0) {
      int const position = min(firstRow + row, rows - 1);
      return kChannelsLast ? position * conv.in.channels
                           : factors[0].layout.at(position / cells, 0, position % cells);
    }
    int const column = min(firstColumn + TileProduct<T>::columnOf(row), columns - 1);
    return factors[1].layout.at(min(column % products.filters, conv.out.channels - 1), 0,
                                column / products.filters);
  });
  TileProduct<T> product;
  product.addAll(feed);
  product.finish([&](int down, int across, Pack<T> const& sums) {
    int const row = firstRow + down, column = firstColumn + across;
    if (row < rows && column < columns)
      storePack(static_cast<T*>(products.data) + static_cast<size_t>(row) * columns + column, sums);
  });
}

// Where one tap of one output cell reads. Offsets are y then x for each tap, as torchvision has them.
__device__ __forceinline__ Corners tapCorners(DeformConv const& conv, int item, int cell, int tap) {
  int const cells = conv.out.height * conv.out.width;
  float const* offset = conv.offsets + 2 * (item * conv.kernelHeight * conv.kernelWidth + tap) * cells + cell;
  int const x = cell % conv.out.width * conv.stride - conv.padding + tap % conv.kernelWidth * conv.dilation;
  int const y = cell / conv.out.width * conv.stride - conv.padding + tap / conv.kernelWidth * conv.dilation;
  return cornersAt(x + offset[cells], y + offset[0], conv.in.width, conv.in.height);
}

// A warp takes one output cell, and each of its lanes a pack of filters. Bounded to three blocks at a time,
// it is given the registers to have several taps' loads in flight.
template <typename T, bool kChannelsLast>
__global__ void __launch_bounds__(32 * kSampledCells, 3) sample(DeformConv conv, Products products) {
  __shared__ Corners allCorners[kSampledCells][kTapsAtOnce];
  int const warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int const cells = conv.out.height * conv.out.width, positions = conv.out.batch * cells;
  int const position = blockIdx.x * kSampledCells + warp, item = position / cells, cell = position % cells;
  int const filter = (blockIdx.y * 32 + lane) * Pack<T>::kSize;
  Layout<T, true, size_t> const layout{products.channels(), conv.in.height * conv.in.width};
  Corners(&corners)[kTapsAtOnce] = allCorners[warp];

  float sums[Pack<T>::kSize]{};
  Pack<T> const bias = Layout<T, false>{conv.out.channels, 1}.load(conv.bias, 0, filter, 0);
  for (int firstTap = 0; firstTap < products.taps; firstTap += kTapsAtOnce) {
    if (lane < kTapsAtOnce)
      corners[lane] = position < positions && firstTap + lane < products.taps
                          ? tapCorners(conv, item, cell, firstTap + lane)
                          : Corners::outside();
    __syncwarp();
#pragma unroll 1
    for (int tap = 0; tap < kTapsAtOnce; tap += kTapsInFlight) {
      Neighbours<T> neighbours[kTapsInFlight];
#pragma unroll
      for (int step = 0; step < kTapsInFlight; ++step)
        neighbours[step] = layout.gather(
            products.data, item, (firstTap + tap + step) * products.filters + filter, corners[tap + step]);
#pragma unroll
      for (int step = 0; step < kTapsInFlight; ++step) neighbours[step].addTo(sums, corners[tap + step]);
    }
    __syncwarp();
  }

  if (position >= positions || filter >= conv.out.channels) return;
  Pack<T> result;
  for (int index = 0; index < Pack<T>::kSize; ++index)
    result.values[index] = static_cast<T>(sums[index] + static_cast<float>(bias.values[index]));
  Layout<T, kChannelsLast>{conv.out.channels, cells}.store(conv.result, item, filter, cell, result);
}

template <typename T>
DeformConv someItems(DeformConv conv, int first, int count) {
  int const cells = conv.out.height * conv.out.width;
  conv.in.batch = conv.out.batch = count;
  conv.features =
      static_cast<T const*>(conv.features) + first * conv.in.channels * conv.in.height * conv.in.width;
  conv.offsets += first * 2 * conv.kernelHeight * conv.kernelWidth * cells;
  conv.result = static_cast<T*>(conv.result) + first * conv.out.channels * cells;
  return conv;
}

}  // namespace

size_t deformConvWorkspaceBytes(Shape in, Shape weight, bool half) {
  int const elementBytes = half ? sizeof(__half) : sizeof(float);
  size_t const item = itemBytes(in, productsOf(weight, elementBytes, nullptr), elementBytes);
  return std::min(in.batch * item, std::max(item, kPassBytes));
}

cudaError_t launchDeformConv(DeformConv const& conv, Storage storage, void* workspace, cudaStream_t stream) {
  return forStorage(storage, [&](auto element, auto channelsLast) {
    using T = decltype(element);
    constexpr bool kChannelsLast = decltype(channelsLast)::value;
    Shape const weight{conv.out.channels, conv.in.channels, conv.kernelHeight, conv.kernelWidth};
    Products const products = productsOf(weight, sizeof(T), workspace);
    int const itemsAtOnce = std::max<size_t>(kPassBytes / itemBytes(conv.in, products, sizeof(T)), 1);
    for (int first = 0; first < conv.in.batch; first += itemsAtOnce) {
      int const items = std::min(itemsAtOnce, conv.in.batch - first);
      DeformConv const pass = someItems<T>(conv, first, items);
      dim3 const tiles(divideUp(items * conv.in.height * conv.in.width, kTileSide),
                       divideUp(products.channels(), kTileSide));
      dim3 const groups(divideUp(items * conv.out.height * conv.out.width, kSampledCells),
                        divideUp(conv.out.channels, 32 * Pack<T>::kSize));
      if (auto const status = launch(multiply<T, kChannelsLast>, tiles, kTileThreads, stream, pass, products))
        return status;
      if (auto const status =
              launch(sample<T, kChannelsLast>, groups, 32 * kSampledCells, stream, pass, products))
        return status;
    }
    return cudaSuccess;
  });
}

}  // namespace keyhop
