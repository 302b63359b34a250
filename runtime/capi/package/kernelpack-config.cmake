# find_package(kernelpack) gives:
#
#   kernelpack::kernelpack   the shared library, with both headers
#   kernelpack::static       the static one
#   kernelpack_PACK_DIR      the folder of the shipped packs

get_filename_component(_kernelpack_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_kernelpack_prefix "${_kernelpack_prefix}/../../.." ABSOLUTE)
set(kernelpack_PACK_DIR "${_kernelpack_prefix}/share/kernelpack")

if(NOT TARGET kernelpack::kernelpack)
  add_library(kernelpack::kernelpack SHARED IMPORTED)
  set_target_properties(kernelpack::kernelpack PROPERTIES
    IMPORTED_LOCATION "${_kernelpack_prefix}/lib/libkernelpack.so.1"
    IMPORTED_SONAME libkernelpack.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_kernelpack_prefix}/include")

  add_library(kernelpack::static STATIC IMPORTED)
  set_target_properties(kernelpack::static PROPERTIES
    IMPORTED_LOCATION "${_kernelpack_prefix}/lib/libkernelpack.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_kernelpack_prefix}/include"
    INTERFACE_LINK_LIBRARIES "dl;m;pthread;rt;util")
endif()

unset(_kernelpack_prefix)
