// A libcuda.so.1 that needs no GPU, for the real pycuda and cuda-bindings to call.
// It is stricter than a driver: work is put off until the stream is waited for, so a buffer that is
// reused too soon gives a wrong result, and pageable memory or a missing context is an error.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

using Work = std::vector<std::function<void()>>;

struct CUgraph_st {
  Work work;
};
struct CUgraphExec_st {
  Work work;
};
struct CUstream_st {
  Work queued;
  CUgraph capture = nullptr;
};

extern "C" {
long simulatedAllocations, simulatedBytesToHost, simulatedGraphLaunches;
}

namespace {

using Regions = std::map<uintptr_t, size_t, std::greater<>>;
Regions &deviceMemory = *new Regions, &pinnedMemory = *new Regions;
thread_local int contexts = 0;

bool holds(Regions const& regions, uintptr_t start, size_t size) {
  auto const region = regions.lower_bound(start);
  return region != regions.end() && start + size <= region->first + region->second;
}

CUresult allocate(Regions& regions, void* place, size_t size) {
  if (!contexts) return CUDA_ERROR_INVALID_CONTEXT;
  void* const memory = std::memset(std::malloc(size), 0xFF, size);
  regions[reinterpret_cast<uintptr_t>(memory)] = size;
  std::memcpy(place, &memory, sizeof memory);
  ++simulatedAllocations;
  return CUDA_SUCCESS;
}

CUresult release(Regions& regions, uintptr_t start) {
  std::free(reinterpret_cast<void*>(start));
  return regions.erase(start) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
  if (!contexts || !stream) return CUDA_ERROR_INVALID_CONTEXT;
  (stream->capture ? stream->capture->work : stream->queued).push_back(work);
  return CUDA_SUCCESS;
}

CUresult copy(Regions const& targets, uintptr_t to, Regions const& sources, uintptr_t from, size_t size,
              CUstream stream) {
  if (!holds(targets, to, size) || !holds(sources, from, size)) return CUDA_ERROR_INVALID_VALUE;
  return enqueue(stream,
                 [=] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size); });
}

template <typename Value>
CUresult give(Value* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

template <typename Object>
CUresult destroy(Object* object) {
  delete object;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, char const** text) { return give(text, "simulated error"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Simulated Orin");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  std::map<CUdevice_attribute, int> known{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
                                          {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 7},
                                          {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16}};
  return give(value, known[attribute]);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, reinterpret_cast<CUcontext>(1));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return give(&contexts, contexts + 1); }
CUresult cuCtxPopCurrent(CUcontext*) {
  return contexts ? give(&contexts, contexts - 1) : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxDetach(CUcontext) { return cuCtxPopCurrent(nullptr); }

CUresult cuMemAlloc(CUdeviceptr* place, size_t size) { return allocate(deviceMemory, place, size); }
CUresult cuMemHostAlloc(void** place, size_t size, unsigned) { return allocate(pinnedMemory, place, size); }
CUresult cuMemFree(CUdeviceptr memory) { return release(deviceMemory, memory); }
CUresult cuMemFreeHost(void* memory) { return release(pinnedMemory, reinterpret_cast<uintptr_t>(memory)); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, void const* from, size_t size, CUstream stream) {
  return copy(deviceMemory, to, pinnedMemory, reinterpret_cast<uintptr_t>(from), size, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(deviceMemory, to, deviceMemory, from, size, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  simulatedBytesToHost += size;
  return copy(pinnedMemory, reinterpret_cast<uintptr_t>(to), deviceMemory, from, size, stream);
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return enqueue(stream, [=] { function(data); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuStreamSynchronize(CUstream stream) {
  if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  for (auto const& work : stream->queued) work();
  stream->queued.clear();
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return give(&stream->capture, new CUgraph_st);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = stream->capture;
  return give<CUgraph>(&stream->capture, nullptr);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* runnable, CUgraph graph, unsigned long long) {
  return give(runnable, new CUgraphExec_st{graph->work});
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec runnable) { return destroy(runnable); }

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream) {
  ++simulatedGraphLaunches;
  return enqueue(stream, [all = runnable->work] {
    for (auto const& work : all) work();
  });
}

CUresult cuGetProcAddress(char const* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* const newer = dlsym(self, (std::string(name) + "_v2").c_str());
  return give(function, newer ? newer : dlsym(self, name));
}
