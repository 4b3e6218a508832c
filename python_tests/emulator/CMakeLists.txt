# Builds the project's bindings and its unchanged .cu files as C++, for a GPU made of fibers.
cmake_minimum_required(VERSION 3.25)
project(rhkh_emulator LANGUAGES CXX)

set(CSRC "${CMAKE_CURRENT_SOURCE_DIR}/../../csrc")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Headers in include/ take the place of those of the same name.
include_directories(include ${CSRC})

# Not instrumented: the sanitizer would take a switch of stacks for a fault.
add_library(machine OBJECT scheduler.cpp instructions.cpp runtime.cpp)
target_compile_options(machine PRIVATE -O3 -Wall -Wextra)

function(compile_as_cuda target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  set(sanitizers -fsanitize=address,alignment,bounds,signed-integer-overflow,shift-exponent)
  target_compile_options(
    ${target} PRIVATE -O1 -g1 -fno-strict-aliasing ${sanitizers} -fno-sanitize-recover=all
                      -fno-sanitize-address-use-after-scope)
  target_link_options(${target} PUBLIC ${sanitizers})
endfunction()

file(GLOB kernel_sources CONFIGURE_DEPENDS ${CSRC}/cuda/*.cu)
list(FILTER kernel_sources EXCLUDE REGEX "/launch.cu$")
add_library(kernels OBJECT)
compile_as_cuda(kernels ${kernel_sources})
add_library(launch OBJECT)
compile_as_cuda(launch ${CSRC}/cuda/launch.cu)

# For the ops that have no CUDA kernel.
file(GLOB cpu_sources CONFIGURE_DEPENDS ${CSRC}/cpu/*.cpp)
add_library(baseline STATIC ${cpu_sources})
target_compile_definitions(baseline PRIVATE RHKH_ISA=baseline)
target_compile_options(baseline PRIVATE -O1)

file(GLOB binding_sources CONFIGURE_DEPENDS ${CSRC}/bindings/*.cpp)
pybind11_add_module(_rhkh_native NO_EXTRAS ${binding_sources})
set_target_properties(_rhkh_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_rhkh_native PRIVATE kernels launch baseline machine)

add_executable(faults)
compile_as_cuda(faults faults.cu)
target_link_libraries(faults PRIVATE launch machine)

# Python itself is not instrumented, so it must load these two first.
foreach(library libasan.so libstdc++.so)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library} OUTPUT_VARIABLE path)
  string(APPEND preload "${path}")
endforeach()
file(WRITE ${CMAKE_BINARY_DIR}/preload.txt "${preload}")
