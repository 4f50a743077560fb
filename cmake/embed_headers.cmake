# Script: writes OUTPUT, a C++ file that holds the text of the CUDA kernels under ROOT, with every
# header that they include.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/included_headers.cmake)
file(GLOB kernels RELATIVE ${ROOT} ${ROOT}/kernels/*/*/device/*.h)
list(FILTER kernels EXCLUDE REGEX "/(sycl|xe)/")
foveal_included_headers(names ${ROOT} ${kernels})

set(entries "")
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} text)
  string(APPEND entries "{\"${name}\", R\"foveal_header(${text})foveal_header\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"runtime/jit/embedded_headers.h\"
namespace foveal::cuda {
std::span<const EmbeddedHeader> embedded_headers() {
static constexpr EmbeddedHeader kHeaders[] = {
${entries}};
return kHeaders;
}
}
")
