// Takes a plugin through the life that TensorRT gives it, on a machine that has only TensorRT's headers.
#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cstring>
#include <memory>
#include <vector>

using namespace nvinfer1;

namespace {

using Owned = std::unique_ptr<IPluginV3>;

// The plugins only pass dimensions on, so none is ever computed or read.
struct NoExpressions : IExprBuilder {};

IPluginCreatorV3One* findCreator(char const* library, char const* name) {
  void* const handle = dlopen(library, RTLD_NOW);
  if (!handle) return nullptr;
  int32_t count = 0;
  auto* const creators =
      reinterpret_cast<IPluginCreatorInterface* const* (*)(int32_t&)>(dlsym(handle, "getCreators"))(count);
  for (int index = 0; index < count; ++index) {
    auto* const creator = static_cast<IPluginCreatorV3One*>(creators[index]);
    if (!std::strcmp(creator->getPluginName(), name)) return creator;
  }
  return nullptr;
}

IPluginV3OneBuild* builder(IPluginV3* plugin) {
  return static_cast<IPluginV3OneBuild*>(plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
}

IPluginV3OneRuntime* runner(IPluginV3* plugin) {
  return static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}

}  // namespace

extern "C" {

// Create, clone, serialize, create again and attach, as a build and then a load would. Null if refused.
IPluginV3* createPlugin(char const* library, char const* name, PluginField const* fields, int count) {
  IPluginCreatorV3One* const creator = findCreator(library, name);
  PluginFieldCollection const given{count, fields};
  Owned built(creator ? creator->createPlugin(name, &given, TensorRTPhase::kBUILD) : nullptr);
  if (!built) return nullptr;
  built.reset(built->clone());
  Owned const loaded(
      creator->createPlugin(name, runner(built.get())->getFieldsToSerialize(), TensorRTPhase::kRUNTIME));
  return runner(loaded.get())->attachToContext(nullptr);
}

void destroyPlugin(IPluginV3* plugin) { delete plugin; }

// Copies one 32-bit field as the plugin would serialize it, and returns its name. Null past the last.
char const* serializedField(IPluginV3* plugin, int index, void* value) {
  PluginFieldCollection const* const all = runner(plugin)->getFieldsToSerialize();
  if (index >= all->nbFields) return nullptr;
  std::memcpy(value, all->fields[index].data, sizeof(int32_t));
  return all->fields[index].name;
}

int countOutputs(IPluginV3* plugin) { return builder(plugin)->getNbOutputs(); }

// Fills in the outputs' descriptions, which follow the inputs'. Returns the workspace's size, or -1 if
// refused.
int64_t preparePlugin(IPluginV3* plugin, PluginTensorDesc* tensors, int inputs) {
  int const outputs = countOutputs(plugin), total = inputs + outputs;
  std::vector<DimsExprs> shapes(total);
  std::vector<DataType> types(total);
  for (int input = 0; input < inputs; ++input) {
    types[input] = tensors[input].type;
    shapes[input].nbDims = tensors[input].dims.nbDims;
    for (int axis = 0; axis < shapes[input].nbDims; ++axis)
      shapes[input].d[axis] = reinterpret_cast<IDimensionExpr const*>(&tensors[input].dims.d[axis]);
  }
  NoExpressions expressions;
  if (builder(plugin)->getOutputShapes(shapes.data(), inputs, nullptr, 0, &shapes[inputs], outputs,
                                       expressions) ||
      builder(plugin)->getOutputDataTypes(&types[inputs], outputs, types.data(), inputs))
    return -1;
  for (int output = inputs; output < total; ++output) {
    tensors[output] = {{shapes[output].nbDims, {}}, types[output], tensors[0].format, 1};
    for (int axis = 0; axis < shapes[output].nbDims; ++axis)
      tensors[output].dims.d[axis] = *reinterpret_cast<int64_t const*>(shapes[output].d[axis]);
  }

  std::vector<DynamicPluginTensorDesc> ranges;
  for (int position = 0; position < total; ++position) {
    ranges.push_back(
        {tensors[position], tensors[position].dims, tensors[position].dims, tensors[position].dims});
    if (!builder(plugin)->supportsFormatCombination(position, ranges.data(), inputs, outputs)) return -1;
  }
  if (builder(plugin)->configurePlugin(ranges.data(), inputs, &ranges[inputs], outputs) ||
      runner(plugin)->onShapeChange(tensors, inputs, tensors + inputs, outputs))
    return -1;
  return builder(plugin)->getWorkspaceSize(ranges.data(), inputs, &ranges[inputs], outputs);
}

int enqueuePlugin(IPluginV3* plugin, PluginTensorDesc const* tensors, int inputs, void* const* data,
                  void* workspace, cudaStream_t stream) {
  return runner(plugin)->enqueue(tensors, tensors + inputs, data, data + inputs, workspace, stream);
}
}
