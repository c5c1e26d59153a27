# cmake -S examples/firmware -B build -DMODEL=$PWD/model.tflite && cmake --build build
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -Os -Wall")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)
include(../cmake/TfliteModel.cmake)

add_tflite_model(model "${MODEL}" STATIC --target cortex-m4)

add_executable(firmware main.c board.c)
target_link_libraries(firmware PRIVATE model m)
target_link_options(firmware PRIVATE
  -nostartfiles -T "${CMAKE_CURRENT_SOURCE_DIR}/board.ld" -Wl,--gc-sections,--fatal-warnings)
