// What the plugins ask of the GPU. Neither call allocates or waits, so a CUDA graph can capture both.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace keyhop {

// Kernels move this many bytes of channels at a time.
constexpr int kPackBytes = 16;

// How feature maps and weights are stored. Offsets and motion are always FP32 and channels-first.
struct Storage {
  bool half;
  // Only where the channels fill whole packs, so that there is no padding.
  bool channelsLast;
};

struct Shape {
  int batch, channels, height, width;
};

struct Warp {
  Shape shape;
  float motionScale;
  void const* states[2];
  float const* motion;
  void* warped[2];
};

struct DeformConv {
  Shape in, out;
  int kernelHeight, kernelWidth, stride, padding, dilation;
  void const* features;
  float const* offsets;
  void const* weight;
  void const* bias;
  void* result;
};

cudaError_t launchWarp(Warp const& warp, Storage storage, cudaStream_t stream);

// Enough for these shapes, and for any smaller.
size_t deformConvWorkspaceBytes(Shape in, Shape weight, bool half);
cudaError_t launchDeformConv(DeformConv const& conv, Storage storage, void* workspace, cudaStream_t stream);

}  // namespace keyhop
