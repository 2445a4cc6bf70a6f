include(CheckLanguage)

# Stops, with the command that installs these Debian packages.
function(quire_report_missing)
  list(JOIN ARGN " " packages)
  # CMake does not wrap a line that starts with a space.
  message(FATAL_ERROR
    "Quire cannot be built without some system packages. On Debian or Ubuntu, install them with:\n"
    "  sudo apt-get install ${packages}\n")
endfunction()

check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  quire_report_missing(g++)
endif()
enable_language(CXX)

# pip has no flags of ours, so its builds get the CUDA back end wherever it is of use.
set(cuda_by_default OFF)
if(SKBUILD AND NOT DEFINED QUIRE_CUDA AND (EXISTS /dev/nvidiactl OR EXISTS /dev/dxg))
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
  if(CMAKE_CUDA_COMPILER)
    set(cuda_by_default ON)
  else()
    message(WARNING "There is a GPU but no nvcc, so this build will run on the CPU only.")
  endif()
endif()
