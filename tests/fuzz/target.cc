#include "tests/fuzz/target.h"

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>

#include "core/log.h"

extern "C" void __sanitizer_report_error_summary(const char*);  // NOLINT: the runtime's name.

namespace rowbank::fuzz {
namespace {

std::vector<Target>& Targets() {
  static std::vector<Target> targets;
  return targets;
}

const Target* chosen = nullptr;

}  // namespace

bool Register(const Target& target) noexcept {
  Targets().push_back(target);
  return true;
}

void Require(bool condition, std::string_view what) {
  if (condition) return;
  // It is seen even while libFuzzer keeps stderr closed.
  __sanitizer_report_error_summary(std::string(what).c_str());
  std::abort();
}

void Require(const absl::Status& status) {
  if (!status.ok()) Require(false, status.ToString());
}

std::string_view TakePiece(std::string_view& input) {
  const auto size = Take<uint16_t>(input);
  const std::string_view piece = input.substr(0, size);
  input.remove_prefix(piece.size());
  return piece;
}

void AppendPiece(std::string_view piece, std::string& input) {
  Require(piece.size() <= UINT16_MAX, "a seed is too long");
  const auto size = static_cast<uint16_t>(piece.size());
  input.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(piece);
}

void WriteFile(const std::string& path, std::string_view contents) {
  Require((std::ofstream(path, std::ios::binary) << contents).good(), "cannot write " + path);
}

std::string ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Require(file.good(), "cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace rowbank::fuzz

// libFuzzer leaves flags with two dashes to us. --target=NAME chooses, and without it the names are
// listed. --seeds=FOLDER first writes that target's seeds there.
// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer declares it.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  namespace fuzz = rowbank::fuzz;
  const auto flag = [&](std::string_view prefix) -> std::string {
    for (int i = 1; i < *argc; ++i) {
      const std::string_view argument = (*argv)[i];
      if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
    }
    return "";
  };
  const std::string name = flag("--target=");
  for (const fuzz::Target& target : fuzz::Targets()) {
    if (name.empty()) std::cout << target.name << '\n';
    if (name == target.name) fuzz::chosen = &target;
  }
  if (name.empty()) std::exit(0);
  if (fuzz::chosen == nullptr) rowbank::LogFatal("no fuzz target is named " + name);
  if (const std::string folder = flag("--seeds="); !folder.empty()) {
    int number = 0;
    for (const std::string& seed : fuzz::chosen->seeds()) {
      fuzz::WriteFile(folder + "/seed-" + std::to_string(number++), seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rowbank::fuzz::chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
