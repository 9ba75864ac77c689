# find_package(shardline) gives shardline::client. With COMPONENTS torch it also gives
# shardline::torch, which adds the headers of shardline/torch and LibTorch.
include(CMakeFindDependencyMacro)
find_dependency(absl)
get_filename_component(_shardline_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

function(_shardline_import target library)
  if(NOT TARGET ${target})
    add_library(${target} SHARED IMPORTED)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${_shardline_prefix}/lib/${library}"
      INTERFACE_INCLUDE_DIRECTORIES "${_shardline_prefix}/include"
      INTERFACE_COMPILE_FEATURES cxx_std_20
      INTERFACE_LINK_LIBRARIES "${ARGN}")
  endif()
endfunction()

_shardline_import(shardline::client libshardline.so absl::status absl::statusor)

foreach(_shardline_part IN LISTS shardline_FIND_COMPONENTS)
  if(_shardline_part STREQUAL "torch" AND EXISTS "${_shardline_prefix}/lib/libshardline_torch.so")
    find_dependency(Torch 2.10)
    _shardline_import(shardline::torch libshardline_torch.so shardline::client torch)
  elseif(NOT _shardline_part STREQUAL "client" AND shardline_FIND_REQUIRED_${_shardline_part})
    set(shardline_FOUND FALSE)
    set(shardline_NOT_FOUND_MESSAGE "${_shardline_prefix} has no component ${_shardline_part}")
  endif()
endforeach()
