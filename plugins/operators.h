// The two operators as TensorRT sees them. src/keyhop/models/operators.py defines what they mean.
#pragma once

#include <array>
#include <cmath>

#include "plugin.h"

namespace keyhop {

// cell and hidden [B, C, H, W], motion [B, 2, H, W] -> both states, warped.
struct WarpOperator {
  static constexpr char kName[] = "KeyhopBilinearWarp";
  static constexpr std::array kTensors{Role::kMap, Role::kMap, Role::kOffsets, Role::kMap, Role::kMap};
  static constexpr int kOutputs = 2;

  float motionScale = 1;

  auto fields() {
    return std::array{PluginField("motion_scale", &motionScale, PluginFieldType::kFLOAT32, 1)};
  }
  bool isValid() const { return std::isfinite(motionScale); }
  static DimsExprs outputShape(DimsExprs const* inputs) { return inputs[0]; }
  static size_t workspaceBytes(DynamicPluginTensorDesc const*) { return 0; }

  bool fits(PluginTensorDesc const* inputs) const {
    auto const [batch, channels, height, width] = shapeOf(inputs[0].dims);
    return hasDims(inputs[1], {batch, channels, height, width}) &&
           hasDims(inputs[2], {batch, 2, height, width});
  }

  cudaError_t launch(PluginTensorDesc const*, PluginTensorDesc const& output, void const* const* inputs,
                     void* const* outputs, Storage storage, void*, cudaStream_t stream) const {
    auto const* motion = static_cast<float const*>(inputs[2]);
    return launchWarp(
        {shapeOf(output.dims), motionScale, {inputs[0], inputs[1]}, motion, {outputs[0], outputs[1]}},
        storage, stream);
  }
};

// features [B, C, H, W], offsets [B, 2 kh kw, h, w], weight [O, C, kh, kw], bias [O] -> [B, O, h, w].
struct DeformConvOperator {
  static constexpr char kName[] = "KeyhopDeformConv";
  static constexpr std::array kTensors{Role::kMap, Role::kOffsets, Role::kMap, Role::kBias, Role::kMap};
  static constexpr int kOutputs = 1;

  int32_t stride = 1, padding = 0, dilation = 1;

  auto fields() {
    return std::array{PluginField("stride", &stride, PluginFieldType::kINT32, 1),
                      PluginField("padding", &padding, PluginFieldType::kINT32, 1),
                      PluginField("dilation", &dilation, PluginFieldType::kINT32, 1)};
  }
  bool isValid() const {
    return stride >= 1 && padding >= 0 && dilation >= 1 && std::max({stride, padding, dilation}) <= 1024;
  }
  static size_t workspaceBytes(DynamicPluginTensorDesc const* inputs) {
    return deformConvWorkspaceBytes(shapeOf(inputs[0].max), shapeOf(inputs[2].max),
                                    inputs[0].desc.type == DataType::kHALF);
  }

  static DimsExprs outputShape(DimsExprs const* inputs) {
    DimsExprs shape = inputs[1];
    shape.d[1] = inputs[2].d[0];
    return shape;
  }

  bool fits(PluginTensorDesc const* inputs) const {
    Shape const in = shapeOf(inputs[0].dims), weight = shapeOf(inputs[2].dims);
    int const taps = weight.height * weight.width;
    auto const steps = [this](int side, int kernel) {
      return (side + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
    };
    return taps * in.channels > 0 && in.height * in.width > 0 && weight.channels == in.channels &&
           hasDims(inputs[3], {weight.batch}) &&
           hasDims(inputs[1],
                   {in.batch, 2 * taps, steps(in.height, weight.height), steps(in.width, weight.width)});
  }

  cudaError_t launch(PluginTensorDesc const* descs, PluginTensorDesc const& output, void const* const* inputs,
                     void* const* outputs, Storage storage, void* workspace, cudaStream_t stream) const {
    Shape const weight = shapeOf(descs[2].dims);
    DeformConv const conv{shapeOf(descs[0].dims),
                          shapeOf(output.dims),
                          weight.height,
                          weight.width,
                          stride,
                          padding,
                          dilation,
                          inputs[0],
                          static_cast<float const*>(inputs[1]),
                          inputs[2],
                          inputs[3],
                          outputs[0]};
    return launchDeformConv(conv, storage, workspace, stream);
  }
};

}  // namespace keyhop
