# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(kernelpack_examples C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

find_package(kernelpack 0.1 REQUIRED)
add_executable(linear linear.c)
target_link_libraries(linear PRIVATE kernelpack::kernelpack)

add_executable(edges edges.cpp)
target_link_libraries(edges PRIVATE kernelpack::static)

# kernelpack needs nothing of CUDA to build. The examples use the driver's API for their memory.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
find_library(CUDA_DRIVER cuda HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES lib64/stubs)
foreach(example linear edges)
  target_include_directories(${example} SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_link_libraries(${example} PRIVATE ${CUDA_DRIVER})
endforeach()

message(STATUS "Run each example with a pack from ${kernelpack_PACK_DIR}")
