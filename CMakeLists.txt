# Builds libkeyhop_plugins.so. It needs TensorRT's headers, but links against no part of TensorRT.
cmake_minimum_required(VERSION 3.22)
project(keyhop_plugins LANGUAGES CXX)

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "nvcc is missing. Install the CUDA toolkit, 12 or later (on a Jetson: "
                      "apt install nvidia-jetpack), or set CUDA_HOME to where it is.")
endif()

find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h
  HINTS ${TENSORRT_ROOT} ENV TENSORRT_ROOT
  PATHS /usr/local/tensorrt /opt/tensorrt ${PROJECT_SOURCE_DIR}/build/tensorrt-headers
  PATH_SUFFIXES include)
if(NOT TENSORRT_INCLUDE_DIR)
  message(FATAL_ERROR "TensorRT's headers are missing, and pip's tensorrt has none. Install NVIDIA's "
                      "libnvinfer-headers-dev package, or set TENSORRT_ROOT to an unpacked TensorRT.")
endif()
message(STATUS "TensorRT headers: ${TENSORRT_INCLUDE_DIR}")

# Turing, Ampere (A100 and A10), Orin, Ada and Hopper. Later GPUs compile Hopper's PTX as they load it.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 87-real 89-real 90)
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
enable_language(CUDA)

# Engines are keyed by the sources, so that boxes which each compile them can share one build.
file(GLOB sources CONFIGURE_DEPENDS plugins/*.cpp plugins/*.cu plugins/*.cuh plugins/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source ${sources})
  file(SHA256 ${source} digest)
  string(SHA256 build_id "${build_id}${digest}")
endforeach()
set_source_files_properties(plugins/library.cpp PROPERTIES COMPILE_DEFINITIONS KEYHOP_BUILD_ID="${build_id}")

add_library(keyhop_plugins SHARED ${sources})
target_include_directories(keyhop_plugins SYSTEM PRIVATE
  ${TENSORRT_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(keyhop_plugins PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall> $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo --threads=0>)
set_target_properties(keyhop_plugins PROPERTIES
  CXX_STANDARD 17 CUDA_STANDARD 17 CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
install(TARGETS keyhop_plugins DESTINATION lib)

if(EXISTS ${PROJECT_SOURCE_DIR}/tests/gpu_check)
  add_subdirectory(tests/gpu_check)
endif()
