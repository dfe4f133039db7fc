add_library(keyhop_harness SHARED EXCLUDE_FROM_ALL harness.cpp)
target_include_directories(keyhop_harness SYSTEM PRIVATE
  ${TENSORRT_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(keyhop_harness PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(keyhop_harness PROPERTIES CXX_STANDARD 17 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
