// MMNet's bilinear warp (equations 8-10), of the cell and the hidden state together.
#include "maps.cuh"

namespace keyhop {
namespace {

constexpr int kThreads = 128;

// A thread moves one pack of channels of one cell, for both states.
template <typename T, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads) warpStates(Warp warp) {
  Shape const shape = warp.shape;
  int const cells = shape.height * shape.width, packs = divideUp(shape.channels, Pack<T>::kSize);
  int const job = blockIdx.x * kThreads + threadIdx.x;
  if (job >= shape.batch * cells * packs) return;
  // Neighbouring threads take whichever axis is contiguous.
  int const item = job / (cells * packs);
  int const cell = kChannelsLast ? job / packs % cells : job % cells;
  int const channel = Pack<T>::kSize * (kChannelsLast ? job % packs : job / cells % packs);

  float const* motion = warp.motion + 2 * item * cells + cell;
  Corners const corners =
      cornersAt(cell % shape.width + warp.motionScale * motion[0],
                cell / shape.width + warp.motionScale * motion[cells], shape.width, shape.height);
  Layout<T, kChannelsLast> const layout{shape.channels, cells};
  Neighbours<T> const first = layout.gather(warp.states[0], item, channel, corners);
  Neighbours<T> const second = layout.gather(warp.states[1], item, channel, corners);
  layout.store(warp.warped[0], item, channel, cell, first.blend(corners));
  layout.store(warp.warped[1], item, channel, cell, second.blend(corners));
}

}  // namespace

cudaError_t launchWarp(Warp const& warp, Storage storage, cudaStream_t stream) {
  return forStorage(storage, [&](auto element, auto channelsLast) {
    using T = decltype(element);
    Shape const shape = warp.shape;
    int const jobs = shape.batch * shape.height * shape.width * divideUp(shape.channels, Pack<T>::kSize);
    return launch(warpStates<T, decltype(channelsLast)::value>, dim3(divideUp(jobs, kThreads)), kThreads,
                  stream, warp);
  });
}

}  // namespace keyhop
