# Finds the C++ compiler, Python's headers and OpenMP, and says what to install if one is missing.
include(CheckLanguage)
include(CheckSourceCompiles)

string(
  CONCAT compiler_advice
         "rhkh_ext needs a C++20 compiler, such as GCC 12 or Clang 14 or later. Install one:\n"
         "  Debian, Ubuntu:  sudo apt install g++\n"
         "  Fedora, RHEL:    sudo dnf install gcc-c++\n"
         "  conda:           conda install -c conda-forge cxx-compiler\n"
         "If you have one already, set the environment variable CXX to its path.")

if(NOT DEFINED CMAKE_CXX_COMPILER)
  check_language(CXX)
  set(compiler "${CMAKE_CXX_COMPILER}")
  # The check's result drops the arguments of a CXX such as "ccache g++", so CMake must look again.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  if(NOT compiler)
    message(FATAL_ERROR "No working C++ compiler was found. ${compiler_advice}")
  endif()
endif()
enable_language(CXX)

check_source_compiles(
  CXX
  "template <class T> concept Sized = requires(T x) { sizeof x; };
   using Vec = float __attribute__((vector_size(16)));
   int main() { return Sized<Vec>; }"
  RHKH_COMPILER_SUITS)
if(NOT RHKH_COMPILER_SUITS)
  unset(RHKH_COMPILER_SUITS CACHE)
  message(
    FATAL_ERROR "${CMAKE_CXX_COMPILER} lacks C++20 or GCC's vector extensions. ${compiler_advice}")
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(
    FATAL_ERROR
      "rhkh_ext needs Python 3.11 or later, with its C headers. Install them:\n"
      "  Debian, Ubuntu:  sudo apt install python3-dev\n"
      "  Fedora, RHEL:    sudo dnf install python3-devel")
endif()

# torch's Linux wheels load GCC's OpenMP runtime, so every compiler links that one: see
# csrc/cpu/parallel.h. Defining RHKH_OPENMP as OFF skips this check.
if(LINUX)
  set(CMAKE_REQUIRED_LIBRARIES gomp)
  check_source_compiles(
    CXX "extern \"C\" int omp_get_thread_num(); int main() { return omp_get_thread_num(); }"
    RHKH_OPENMP)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
add_library(openmp INTERFACE)
if(RHKH_OPENMP)
  target_link_libraries(openmp INTERFACE gomp)
  target_compile_definitions(openmp INTERFACE RHKH_WITH_OPENMP)
else()
  message(WARNING "Building without OpenMP (libgomp), so each CPU kernel will use one thread.")
endif()
