#include "runtime/jit/rtc.h"

#include <memory>

#include "base/text.h"
#include "runtime/jit/embedded_headers.h"

namespace foveal::cuda {
namespace {

std::string fetch(void* program, int (*size_of)(void*, std::size_t*), int (*copy)(void*, char*)) {
  std::size_t size = 0;
  if (size_of(program, &size) != 0) return {};
  std::string bytes(size, '\0');
  return copy(program, bytes.data()) == 0 ? bytes : std::string();
}

}  // namespace

Compiled Rtc::run(const KernelSource& source, int architecture,
                  const std::vector<std::string>& options) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : headers_included_by(source.text)) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  std::vector<const char*> option_texts;
  option_texts.reserve(options.size());
  for (const std::string& option : options) option_texts.push_back(option.c_str());

  void* program = nullptr;
  int result = create(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                      static_cast<int>(names.size()), texts.data(), names.data());
  Compiled compiled;
  if (result == 0) {
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, destroy);
    result = compile(program, static_cast<int>(options.size()), option_texts.data());
    compiled.log = fetch(program, log_size, log);
    if (compiled.log.ends_with('\0')) compiled.log.pop_back();
    if (result == 0) compiled.cubin = fetch(program, code_size, code);
  }
  if (compiled.cubin.empty()) {
    throw BackendError(core::join(info.name, " ", info.version, " could not compile ", source.name,
                                  " for ", architecture_name(architecture), ": ",
                                  error_string(result), "\n", compiled.log));
  }
  return compiled;
}

}  // namespace foveal::cuda
