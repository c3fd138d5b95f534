// What a fuzz target is. All of them are in one libFuzzer program, which scripts/fuzz runs.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace rowbank::fuzz {

struct Target {
  std::string_view name;
  // Takes any bytes. A fault is a crash, a sanitizer's report, a hang or a failed Require.
  void (*run)(std::string_view input);
  // Valid inputs to start from.
  std::vector<std::string> (*seeds)();
};

// For a namespace-scope constant: `const bool kRegistered = Register({"name", Run, Seeds});`
bool Register(const Target& target) noexcept;

void Require(bool condition, std::string_view what);
void Require(const absl::Status& status);
template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Takes a value off the front of `input`, with zeros for the bytes that it lacks.
template <typename T>
T Take(std::string_view& input) {
  T value = {};
  input.remove_prefix(input.copy(reinterpret_cast<char*>(&value), sizeof(value)));
  return value;
}

// Takes a piece that AppendPiece has written, or what there is of it.
std::string_view TakePiece(std::string_view& input);
void AppendPiece(std::string_view piece, std::string& input);

void WriteFile(const std::string& path, std::string_view contents);
std::string ReadFile(const std::string& path);

}  // namespace rowbank::fuzz
