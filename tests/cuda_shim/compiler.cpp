// A stand-in for NVRTC, whose machine code is a library for the host. SHIM_BUILD is the command
// that builds the file $SOURCE into $SOURCE.so.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace {

struct Program {
  std::string text;
  std::string entry;
  std::string log;
  std::string code;
};

std::string contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }
const char* nvrtcGetErrorString(int /*result*/) { return "the host's compiler failed"; }
int nvrtcCreateProgram(Program** program, const char* text, const char* name) {
  return *program = new Program{text, {name, std::strchr(name, '.')}}, 0;
}
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program* one, std::size_t* size) { return *size = one->log.size(), 0; }
int nvrtcGetProgramLog(Program* one, char* log) { return one->log.copy(log, one->log.size()), 0; }
int nvrtcGetCUBINSize(Program* one, std::size_t* size) { return *size = one->code.size(), 0; }
int nvrtcGetCUBIN(Program* one, char* code) { return one->code.copy(code, one->code.size()), 0; }

int nvrtcCompileProgram(Program* program) {
  std::string folder = std::filesystem::temp_directory_path() / "nvrtc-XXXXXX";
  const std::string source = mkdtemp(folder.data()) + std::string("/kernel.cpp");
  std::ofstream(source) << program->text << "SHIM_KERNEL(foveal::" << program->entry << ")\n";
  const std::string command = "SOURCE='" + source + "'; eval \"$SHIM_BUILD\" 2>\"$SOURCE.log\"";
  const int status = std::system(command.c_str());
  program->log = contents(source + ".log");
  program->code = contents(source + ".so");
  std::filesystem::remove_all(folder);
  return status == 0 ? 0 : 1;
}

}  // extern "C"
