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
    set(library "${folder}/${name}${CMAKE_STATIC_LIBRARY_SUFFIX}")
  else()
    set(library "${folder}/${name}${CMAKE_SHARED_LIBRARY_SUFFIX}")
  endif()

  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${library}" "${folder}/${name}.h"
    COMMAND "${TVM_TFLITE}" compile "${model}" --module-name ${name} -o "${library}"
            ${given_UNPARSED_ARGUMENTS}
    DEPENDS "${model}"
    VERBATIM)
  add_custom_target(${name}_compiled DEPENDS "${library}")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compiled)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "${library}")
endfunction()
