cmake_minimum_required(VERSION 3.25)
project(rhkh_ext LANGUAGES NONE)

set(RHKH_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/toolchain.cmake)
find_package(pybind11 CONFIG REQUIRED)
include(cmake/cuda.cmake)

# Top level, not inside rhkh_ext/, so that it is still found when a checkout shadows the package.
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
pybind11_add_module(_rhkh_native NO_EXTRAS OPT_SIZE ${binding_sources})
set_target_properties(_rhkh_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_rhkh_native PRIVATE csrc)
target_link_libraries(_rhkh_native PRIVATE openmp)
add_cuda_kernels(_rhkh_native)
install(TARGETS _rhkh_native DESTINATION .)

# The CPU kernels are one source, compiled once for each instruction set.
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
function(add_cpu_kernels isa)
  add_library(${isa} OBJECT ${cpu_sources})
  target_include_directories(${isa} PRIVATE csrc)
  target_compile_definitions(${isa} PRIVATE RHKH_ISA=${isa})
  target_compile_options(${isa} PRIVATE -Wall -Wextra -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(${isa} PRIVATE openmp)
  target_link_libraries(_rhkh_native PRIVATE ${isa})
endfunction()

add_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512_flags -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq)
  add_cpu_kernels(avx2 -mavx2 -mfma)
  add_cpu_kernels(avx512 ${avx512_flags})
  add_cpu_kernels(avx512_bf16 ${avx512_flags} -mavx512bf16 -mavx512vnni)
endif()
