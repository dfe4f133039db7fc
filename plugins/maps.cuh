// Reading and writing feature maps a pack of channels at a time, in either layout.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "kernels.h"
#include "sampling.h"

namespace keyhop {

template <typename T>
struct alignas(kPackBytes) Pack {
  static constexpr int kSize = kPackBytes / sizeof(T);
  T values[kSize];
};

template <typename T>
__device__ __forceinline__ void storePack(T* place, Pack<T> const& pack) {
  uint4 bits;
  memcpy(&bits, &pack, kPackBytes);
  *reinterpret_cast<uint4*>(place) = bits;
}

// What lies under each of four corners. Loading and blending are apart, so that work can go between.
template <typename T>
struct Neighbours {
  Pack<T> packs[4];

  __device__ __forceinline__ void addTo(float (&sums)[Pack<T>::kSize], Corners const& corners) const {
    for (int corner = 0; corner < 4; ++corner)
      for (int lane = 0; lane < Pack<T>::kSize; ++lane)
        sums[lane] += corners.weight[corner] * static_cast<float>(packs[corner].values[lane]);
  }

  __device__ __forceinline__ Pack<T> blend(Corners const& corners) const {
    float sums[Pack<T>::kSize]{};
    addTo(sums, corners);
    Pack<T> blended;
    for (int lane = 0; lane < Pack<T>::kSize; ++lane) blended.values[lane] = static_cast<T>(sums[lane]);
    return blended;
  }
};

// Maps of `channels` by `cells`. Channels-last, a pack is one vector load. The plugins keep their tensors'
// indices in range of int.
template <typename T, bool kChannelsLast, typename Index = int>
struct Layout {
  int channels, cells;

  __device__ __forceinline__ Index at(Index item, int channel, int cell) const {
    return kChannelsLast ? (item * cells + cell) * channels + channel
                         : (item * channels + channel) * cells + cell;
  }

  // Zeros for a cell of -1, and for channels past the last.
  __device__ __forceinline__ Pack<T> load(void const* data, int item, int channel, int cell) const {
    uint4 bits{};
    Pack<T> pack;
    if (kChannelsLast && cell >= 0 && channel < channels)
      bits = __ldg(reinterpret_cast<uint4 const*>(static_cast<T const*>(data) + at(item, channel, cell)));
    memcpy(&pack, &bits, kPackBytes);
    if (!kChannelsLast && cell >= 0)
      for (int lane = 0; lane < Pack<T>::kSize; ++lane)
        if (channel + lane < channels)
          pack.values[lane] = static_cast<T const*>(data)[at(item, channel + lane, cell)];
    return pack;
  }

  __device__ __forceinline__ Neighbours<T> gather(void const* data, int item, int channel,
                                                  Corners const& corners) const {
    Neighbours<T> neighbours;
    for (int corner = 0; corner < 4; ++corner)
      neighbours.packs[corner] = load(data, item, channel, corners.cell[corner]);
    return neighbours;
  }

  __device__ __forceinline__ void store(void* data, int item, int channel, int cell,
                                        Pack<T> const& pack) const {
    if (kChannelsLast)
      storePack(static_cast<T*>(data) + at(item, channel, cell), pack);
    else
      for (int lane = 0; lane < Pack<T>::kSize; ++lane)
        if (channel + lane < channels)
          static_cast<T*>(data)[at(item, channel + lane, cell)] = pack.values[lane];
  }
};

KEYHOP_SHARED int divideUp(int total, int part) { return (total + part - 1) / part; }

// Calls `work` with a value of the element type, and with the layout as a std::bool_constant.
template <typename Work>
cudaError_t forStorage(Storage storage, Work work) {
  if (storage.half)
    return storage.channelsLast ? work(__half{}, std::true_type{}) : work(__half{}, std::false_type{});
  return storage.channelsLast ? work(float{}, std::true_type{}) : work(float{}, std::false_type{});
}

template <typename Kernel, typename... Arguments>
cudaError_t launch(Kernel kernel, dim3 blocks, int threads, cudaStream_t stream, Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(threads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace keyhop
