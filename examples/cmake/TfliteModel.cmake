# add_tflite_model(NAME MODEL [STATIC] [OPTIONS...])
#
# Compiles MODEL whenever it changes. Linking the target NAME brings the library and NAME.h.
# The OPTIONS go to `tvm-tflite compile`, as in: --target raspberry-pi-5
find_program(TVM_TFLITE tvm-tflite REQUIRED)

function(add_tflite_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 given STATIC "" "")
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  if(given_STATIC)
    set(kind STATIC)
  else()
    set(kind SHARED)
  endif()
  set(file_name "${name}${CMAKE_${kind}_LIBRARY_SUFFIX}")
  set(library "${folder}/${file_name}")

  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${library}" "${folder}/${name}.h"
    COMMAND "${TVM_TFLITE}" compile "${model}" --module-name ${name} -o "${library}"
            ${given_UNPARSED_ARGUMENTS}
    DEPENDS "${model}"
    VERBATIM)
  add_custom_target(${name}_compiled DEPENDS "${library}")

  add_library(${name} ${kind} IMPORTED GLOBAL)
  add_dependencies(${name} ${name}_compiled)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_SONAME "${file_name}"
    INTERFACE_INCLUDE_DIRECTORIES "${folder}")
endfunction()
