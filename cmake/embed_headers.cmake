# Script: writes OUTPUT, a C++ file that holds the text of the kernel headers under ROOT.
file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/portable/*.h ${ROOT}/cuda/device/*.h)
list(SORT names)

set(entries "")
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} text)
  string(APPEND entries "{\"${name}\", R\"foveal_header(${text})foveal_header\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"cuda/host/embedded_headers.h\"
namespace foveal::cuda {
std::span<const EmbeddedHeader> embedded_headers() {
static constexpr EmbeddedHeader kHeaders[] = {
${entries}};
return kHeaders;
}
}
")
