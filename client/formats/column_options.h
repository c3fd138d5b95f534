// How options name a file's columns, and how messages show them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/columns.h"
#include "client/formats/reader.h"

namespace rowbank::formats {

// These return the columns that --key-column and --values name.
absl::StatusOr<std::optional<size_t>> NamedKeyColumn(std::span<const Column> columns,
                                                     std::string_view name);
absl::StatusOr<std::vector<size_t>> NamedColumns(std::span<const Column> columns,
                                                 std::span<const std::string> names);

// Puts columns such as "v10" and "v2" in the order of their numbers, if all have one stem.
void SortByNumbers(std::span<const Column> columns, std::vector<size_t>& picked);
// Counts the values that a row has in these columns.
size_t DimOf(std::span<const Column> columns, std::span<const size_t> values);

// Returns a line for each choice, with its first row and the options that select it, of which
// `options` come first.
std::string ShowChoices(std::span<const Column> columns, std::span<const ColumnChoice> choices,
                        const std::string& options);
// Returns the refusal of a file that can be read in several ways, which `shown` lists.
absl::Status Ambiguous(const std::string& shown);

// Returns the choice of FindChoices, or refuses if there are several.
absl::StatusOr<ColumnChoice> OnlyChoice(std::span<const Column> columns,
                                        const ReadOptions& options);

// Sets the dim and the sources of `contents`, and notes the columns that are left out.
absl::Status DescribeChoice(std::span<const Column> columns, const ColumnChoice& choice,
                            Contents& contents);

}  // namespace rowbank::formats
