// Matrix Market. Its coordinate form is a sparse variable, and its array form a bounded table.
#pragma once

#include <cstdint>
#include <memory>

#include "client/formats/reader.h"
#include "client/formats/writer.h"
#include "client/io/sorter.h"

namespace rowbank::formats {

absl::StatusOr<bool> IsMatrixMarket(const std::shared_ptr<Source>& source,
                                    const ReadOptions& options);

// A symmetric matrix gives both of its halves, and a pattern has the value 1 throughout.
absl::StatusOr<Reader> OpenMatrixMarket(const std::shared_ptr<Source>& source,
                                        const ReadOptions& options);

// Makes a writer of the array form.
std::unique_ptr<RowWriter> MakeMatrixMarketWriter(Sink& sink, const WriteOptions& options);

// Writes the coordinate form. `count` is the number of entries.
absl::Status WriteMatrixMarket(int64_t rows, int columns, int64_t count, Sorter<Entry>& entries,
                               Sink& sink);

}  // namespace rowbank::formats
