# cmake -S examples/cmake -B build -DMODEL=$PWD/model.tflite && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(classify C CXX)
include(TfliteModel.cmake)

# Linked against one model.
add_tflite_model(model "${MODEL}")
add_executable(classify ../classify.c)
target_link_libraries(classify PRIVATE model)

# Opens any model at run time. It takes only the types from this model's header.
add_executable(run_any run_any.cc)
add_dependencies(run_any model)
target_compile_features(run_any PRIVATE cxx_std_17)
target_include_directories(run_any PRIVATE
  $<TARGET_PROPERTY:model,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(run_any PRIVATE ${CMAKE_DL_LIBS})
