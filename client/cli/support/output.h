// What commands print. Results go to standard output, and progress to standard error.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace rowbank::cli {

using Json = nlohmann::ordered_json;
using Lines = std::vector<std::vector<std::string>>;

void PrintJson(const Json& json);

// Lines up cells in columns, and makes their text safe for a terminal. `alignment` has an 'l' or
// an 'r' for each column; its last letter serves for any further ones.
std::string FormatColumns(const Lines& lines, std::string_view alignment);
void PrintColumns(const Lines& lines, std::string_view alignment);

// Returns a number such as "4,000,000".
std::string WithCommas(int64_t number);

// Returns a phrase such as "1 row" or "4,000 rows".
std::string Counted(int64_t count, const char* noun);

// Returns the fewest digits that read back as `value`.
std::string ShortestText(float value);
// Returns the double with those digits, so that JSON does not show 0.1F as 0.10000000149011612.
double JsonNumber(float value);

// Whether there is a terminal to ask on.
bool CanAsk();

// Asks `question` on the terminal before something is destroyed. With no terminal it is a usage
// error that says to give --yes to `act`; after any answer but yes it is Cancelled with `refusal`.
absl::Status Confirm(const std::string& act, const std::string& question,
                     const std::string& refusal);

// Returns "Rows [#####---------]  38%  1,520 of 4,000  12s left", or as much as fits `columns`.
// A `total` of zero or less is unknown.
std::string FormatProgress(std::string_view label, int64_t done, int64_t total,
                           absl::Duration elapsed, size_t columns);

// A bar that shows how far some work has come, and is erased at the end. It shows only on a
// terminal. Only one thread may use it.
class Progress {
 public:
  Progress(std::string label, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(int64_t done);
  void set_total(int64_t total) { total_ = total; }

 private:
  const std::string label_;
  int64_t total_;
  const bool visible_;
  const absl::Time start_;
  absl::Time next_draw_ = absl::InfinitePast();
};

// Returns a callback that draws a Progress bar. The bar is erased when its last copy is destroyed.
std::function<void(int64_t done, int64_t total)> ShowProgress(const char* label);

}  // namespace rowbank::cli
