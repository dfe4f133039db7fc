// TensorRT's IPluginV3 and its creator, written once for any operator.
//
// An operator is a struct of 32-bit settings. It gives its kName, the roles of its kTensors (inputs, then
// kOutputs outputs), its fields(), and: isValid(), outputShape(), fits(), workspaceBytes() and launch().
#pragma once

#include <NvInferRuntime.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <new>
#include <numeric>

#include "kernels.h"

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003, "keyhop needs TensorRT 10.3 or later.");

namespace keyhop {

using namespace nvinfer1;

constexpr char kNamespace[] = "keyhop";
constexpr char kVersion[] = "1";

// The first tensor is a map, and sets the type and layout of the others. Offsets stay FP32, since
// FP16 is too coarse for a position.
enum class Role { kMap, kOffsets, kBias };

void logError(char const* plugin, char const* problem) noexcept;

inline Shape shapeOf(Dims const& dims) {
  int64_t const* sides = dims.d;
  return {static_cast<int>(sides[0]), static_cast<int>(sides[1]), static_cast<int>(sides[2]),
          static_cast<int>(sides[3])};
}

inline bool hasDims(PluginTensorDesc const& tensor, std::initializer_list<int64_t> sides) {
  return tensor.dims.nbDims == static_cast<int>(sides.size()) &&
         std::equal(sides.begin(), sides.end(), tensor.dims.d);
}

template <typename Operator>
class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
  static constexpr int kTensors = Operator::kTensors.size(), kInputs = kTensors - Operator::kOutputs;

 public:
  explicit Plugin(Operator const& settings) : mOperator(settings) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(mOperator); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &mCollection; }

  char const* getPluginName() const noexcept override { return Operator::kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return kNamespace; }
  int32_t getNbOutputs() const noexcept override { return Operator::kOutputs; }

  int32_t getOutputDataTypes(DataType* outputs, int32_t count, DataType const* inputs,
                             int32_t) const noexcept override {
    std::fill_n(outputs, count, inputs[0]);
    return 0;
  }

  int32_t getOutputShapes(DimsExprs const* inputs, int32_t nbInputs, DimsExprs const*, int32_t,
                          DimsExprs* outputs, int32_t nbOutputs, IExprBuilder&) noexcept override {
    if (nbInputs != kInputs) return fail("it has the wrong number of inputs");
    for (int input = 0; input < kInputs; ++input)
      if (inputs[input].nbDims != (Operator::kTensors[input] == Role::kBias ? 1 : 4))
        return fail("an input has the wrong rank");
    std::fill_n(outputs, nbOutputs, Operator::outputShape(inputs));
    return 0;
  }

  bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* tensors, int32_t,
                                 int32_t) noexcept override {
    PluginTensorDesc const &tensor = tensors[position].desc, &first = tensors[0].desc;
    bool const half = first.type == DataType::kHALF, linear = tensor.format == TensorFormat::kLINEAR;
    Role const role = Operator::kTensors[position];
    if (role == Role::kOffsets) return linear && tensor.type == DataType::kFLOAT;
    if (tensor.type != first.type || !(half || first.type == DataType::kFLOAT)) return false;
    if (role == Role::kBias) return linear;
    // A free channel axis is -1, which fills no whole pack.
    bool const packed = tensor.format == (half ? TensorFormat::kHWC8 : TensorFormat::kHWC) &&
                        tensor.dims.d[1] * (half ? 2 : 4) % kPackBytes == 0;
    return tensor.format == first.format && (linear || packed);
  }

  int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                          int32_t) noexcept override {
    return 0;
  }

  size_t getWorkspaceSize(DynamicPluginTensorDesc const* inputs, int32_t, DynamicPluginTensorDesc const*,
                          int32_t) const noexcept override {
    return Operator::workspaceBytes(inputs);
  }

  int32_t onShapeChange(PluginTensorDesc const* inputs, int32_t, PluginTensorDesc const* outputs,
                        int32_t) noexcept override {
    if (!mOperator.fits(inputs)) return fail("the shapes of its inputs do not fit each other");
    for (int position = 0; position < kTensors; ++position)
      if (volume(position < kInputs ? inputs[position] : outputs[position - kInputs]) > kMostElements)
        return fail("a tensor has more than 2^30 elements");
    return 0;
  }

  int32_t enqueue(PluginTensorDesc const* inputDescs, PluginTensorDesc const* outputDescs,
                  void const* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    if (volume(outputDescs[0]) == 0) return 0;
    Storage const storage{inputDescs[0].type == DataType::kHALF,
                          inputDescs[0].format != TensorFormat::kLINEAR};
    cudaError_t const status =
        mOperator.launch(inputDescs, outputDescs[0], inputs, outputs, storage, workspace, stream);
    return status == cudaSuccess ? 0 : fail(cudaGetErrorString(status));
  }

 private:
  // The kernels index with int.
  static constexpr int64_t kMostElements = int64_t{1} << 30;

  static int64_t volume(PluginTensorDesc const& tensor) {
    return std::accumulate(tensor.dims.d, tensor.dims.d + tensor.dims.nbDims, int64_t{1},
                           std::multiplies<>());
  }

  static int32_t fail(char const* problem) {
    logError(Operator::kName, problem);
    return -1;
  }

  Operator mOperator;
  decltype(mOperator.fields()) const mFields = mOperator.fields();
  PluginFieldCollection const mCollection{static_cast<int32_t>(mFields.size()), mFields.data()};
};

template <typename Operator>
class Creator final : public IPluginCreatorV3One {
 public:
  Creator() {
    for (PluginField& field : mFields) field.data = nullptr;
  }

  // The ONNX parser's attributes and a serialized engine's fields are the same.
  IPluginV3* createPlugin(char const*, PluginFieldCollection const* given, TensorRTPhase) noexcept override {
    Operator settings;
    for (PluginField const& own : settings.fields())
      for (int index = 0; given && index < given->nbFields; ++index) {
        PluginField const& field = given->fields[index];
        if (field.name && field.data && !std::strcmp(field.name, own.name) && !read(field, own))
          return refuse("a field has the wrong type or length");
      }
    return settings.isValid() ? new (std::nothrow) Plugin<Operator>(settings)
                              : refuse("a field is out of range");
  }

  PluginFieldCollection const* getFieldNames() noexcept override { return &mCollection; }
  char const* getPluginName() const noexcept override { return Operator::kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return kNamespace; }

 private:
  static bool read(PluginField const& from, PluginField const& into) {
    if (from.length != 1) return false;
    void* const setting = const_cast<void*>(into.data);
    if (from.type == into.type) return std::memcpy(setting, from.data, sizeof(int32_t));
    // ONNX's own integers are 64 bits wide.
    if (from.type != PluginFieldType::kINT64 || into.type != PluginFieldType::kINT32) return false;
    int64_t wide;
    std::memcpy(&wide, from.data, sizeof wide);
    return (*static_cast<int32_t*>(setting) = static_cast<int32_t>(wide)) == wide;
  }

  static IPluginV3* refuse(char const* problem) {
    logError(Operator::kName, problem);
    return nullptr;
  }

  decltype(Operator().fields()) mFields = Operator().fields();
  PluginFieldCollection const mCollection{static_cast<int32_t>(mFields.size()), mFields.data()};
};

}  // namespace keyhop
