cmake_minimum_required(VERSION 3.27)
project(gpu_scale LANGUAGES CXX CUDA)

# buildkit has chosen the compilers and the archs, and put its prefix on CMake's search path.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)
find_library(NCCL_LIBRARY nccl REQUIRED)

python_add_library(gpu_scale MODULE WITH_SOABI gpu_scale.cu)
target_include_directories(gpu_scale PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(gpu_scale PRIVATE ${NCCL_LIBRARY})
install(TARGETS gpu_scale DESTINATION .)
