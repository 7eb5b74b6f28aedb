cmake_minimum_required(VERSION 3.27)
project(globalnorm LANGUAGES CXX CUDA)
option(GLOBALNORM_FAST_MATH "Trade exact rounding for speed" OFF)

find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)
find_library(NCCL_LIBRARY nccl REQUIRED)

add_library(globalnorm SHARED globalnorm.cu)
target_include_directories(globalnorm PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(globalnorm PRIVATE ${NCCL_LIBRARY})
if(GLOBALNORM_FAST_MATH)
  target_compile_options(globalnorm PRIVATE --use_fast_math)
endif()

install(TARGETS globalnorm)
install(FILES globalnorm.h TYPE INCLUDE)
