// A stand-in for libhiprtc that runs clang. With FOR_HOST it makes a library for the stand-in
// runtime; without, a real code object.
//
// STAND_IN_PLANT="old=>new" plants a fault: it replaces that text in the headers.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace fs = std::filesystem;

namespace {

struct Program {
  fs::path name;
  std::map<fs::path, std::string> files;
  std::string log;
  std::string code;
};

std::string planted(std::string text) {
  const char* const plant = getenv("STAND_IN_PLANT");
  if (plant == nullptr) return text;
  const std::string old(plant, strstr(plant, "=>"));
  const std::size_t at = text.find(old);
  return at == std::string::npos ? text : text.replace(at, old.size(), plant + old.size() + 2);
}

std::string contents(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

void run(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  if (posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ) == 0) {
    waitpid(child, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
}

}  // namespace

extern "C" {

const char* hiprtcGetErrorString(int /*result*/) { return "clang failed"; }

int hiprtcCreateProgram(Program** program, const char* text, const char* name, int headers,
                        const char** header_texts, const char** header_names) {
  *program = new Program{name, {{name, text}}};
  for (int i = 0; i < headers; ++i) (*program)->files[header_names[i]] = planted(header_texts[i]);
  return 0;
}

int hiprtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int hiprtcCompileProgram(Program* program, int count, const char** options) {
  std::string name = fs::temp_directory_path() / "hiprtc-XXXXXX";
  const fs::path folder = mkdtemp(name.data());
  std::vector<std::string> command{CLANG, "-I", folder, "-o", folder / "code"};
#ifdef FOR_HOST
  for (int i = 0; i < count; ++i) {
    const std::string option = options[i];
    const bool is_target = option.starts_with("--offload-arch=");
    command.push_back(is_target ? "-D__" + option.substr(option.find('=') + 1) + "__" : option);
  }
  command.insert(command.end(),
                 {"-xc++", "-D__HIP__", "-include", SOURCES "/shim.h", "-O1", "-march=x86-64-v3",
                  "-fno-math-errno", "-fno-exceptions", "-fPIC", "-fvisibility=hidden", "-shared",
                  "-nostdlib", "-fuse-ld=lld", "-l:libm.so.6"});
  const std::string entry = program->name.stem();
  program->files[program->name] +=
      "extern \"C\" __attribute__((visibility(\"default\"))) stand_in::Kernel describe_" + entry +
      "() { return stand_in::kernel_of<foveal::" + entry + ">(foveal::" + entry + "); }\n";
#else
  command.insert(command.end(), options, options + count);
  command.insert(command.end(), {"-xhip", "--cuda-device-only", "--no-gpu-bundle-output",
                                 "-nogpuinc", "-nogpulib"});
#endif
  command.insert(command.end(), {"-include", SOURCES "/names.h", folder / program->name});

  for (const auto& [path, text] : program->files) {
    fs::create_directories((folder / path).parent_path());
    std::ofstream(folder / path) << text;
  }
  run(command, folder / "log");
  program->log = contents(folder / "log");
  program->code = contents(folder / "code");
  fs::remove_all(folder);
  return program->code.empty() ? 1 : 0;
}

int hiprtcGetProgramLogSize(Program* program, std::size_t* size) {
  *size = program->log.size();
  return 0;
}

int hiprtcGetProgramLog(Program* program, char* log) {
  program->log.copy(log, program->log.size());
  return 0;
}

int hiprtcGetCodeSize(Program* program, std::size_t* size) {
  *size = program->code.size();
  return 0;
}

int hiprtcGetCode(Program* program, char* code) {
  program->code.copy(code, program->code.size());
  return 0;
}

}  // extern "C"
