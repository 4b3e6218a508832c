# Finds nvcc and defines add_cuda_kernels(). Neither a GPU nor a CUDA build of torch is needed.
option(RHKH_CUDA_FORBID_SPILLS "Fail the build if a CUDA kernel uses local memory" OFF)

string(TOUPPER "${RHKH_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "RHKH_CUDA is '${RHKH_CUDA}'. Set it to AUTO, ON or OFF.")
endif()

# Sets `problem` unless nvcc is new enough and works with the host compiler.
function(find_usable_nvcc problem)
  if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
    set(nvcc "$ENV{CUDACXX}")
  elseif(CMAKE_CUDA_COMPILER)
    set(nvcc "${CMAKE_CUDA_COMPILER}")
  else()
    find_program(
      nvcc nvcc NO_CACHE
      HINTS ENV CUDA_HOME ENV CUDA_PATH
      PATHS /usr/local/cuda /opt/cuda
      PATH_SUFFIXES bin)
  endif()
  if(NOT nvcc)
    set(${problem} "nvcc was not found. Put it on PATH or set CUDA_HOME." PARENT_SCOPE)
    return()
  endif()

  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(${problem} "${nvcc} is not the compiler of CUDA 12 or later." PARENT_SCOPE)
    return()
  endif()

  # enable_language() cannot fail gently, so try the pair of compilers first.
  set(host "$ENV{CUDAHOSTCXX}")
  if(NOT host)
    set(host "${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  if(host)
    set(host "-ccbin=${host}")
  endif()
  separate_arguments(flags NATIVE_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
  set(probe "${CMAKE_BINARY_DIR}/nvcc_probe.cu")
  file(WRITE "${probe}" "")
  execute_process(
    COMMAND "${nvcc}" ${host} ${flags} -ptx "${probe}" -o "${probe}.ptx"
    RESULT_VARIABLE failed
    OUTPUT_VARIABLE log
    ERROR_VARIABLE log)
  if(failed)
    set(${problem} "${nvcc} does not work with this host compiler. Set CUDAHOSTCXX.\n${log}"
        PARENT_SCOPE)
    return()
  endif()
  set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "CUDA compiler")
endfunction()

# Machine code for each family of GPUs that nvcc knows, since a driver that is older than the
# toolkit cannot compile its PTX. PTX serves GPUs later than these. CUDAARCHS overrides the list.
function(default_architectures result)
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known)
  foreach(architecture 75 80 90 100 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND chosen ${architecture}-real)
    endif()
  endforeach()
  set(${result} ${chosen} 90-virtual PARENT_SCOPE)
endfunction()

set(with_cuda OFF)
if(NOT cuda_choice STREQUAL "OFF")
  find_usable_nvcc(cuda_problem)
  if(NOT cuda_problem)
    set(with_cuda ON)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
      default_architectures(CMAKE_CUDA_ARCHITECTURES)
    endif()
    set(CMAKE_CUDA_STANDARD 17)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
    enable_language(CUDA)
    message(STATUS "Building the CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")
  elseif(cuda_choice STREQUAL "ON")
    message(FATAL_ERROR "RHKH_CUDA is ON, but ${cuda_problem}")
  else()
    message(STATUS "Building without the CUDA kernels: ${cuda_problem}")
  endif()
endif()

function(add_cuda_kernels module)
  if(NOT with_cuda)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_kernels OBJECT ${sources})
  target_include_directories(cuda_kernels PRIVATE csrc)
  # Line numbers cost no speed, and compute-sanitizer's reports need them.
  target_compile_options(cuda_kernels PRIVATE -lineinfo -Xfatbin=-compress-all)
  if(RHKH_CUDA_FORBID_SPILLS)
    target_compile_options(cuda_kernels PRIVATE -Xptxas=-warn-spills,-warn-lmem-usage,-Werror)
  endif()
  target_link_libraries(${module} PRIVATE cuda_kernels)
  target_compile_definitions(${module} PRIVATE RHKH_WITH_CUDA)
endfunction()
