# What the operators for ONNX Runtime and OpenVINO share.
add_library(foveal_arrangement OBJECT bindings/shared/arrangement.cpp)
target_include_directories(foveal_arrangement PRIVATE include)
