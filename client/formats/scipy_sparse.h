// The arrays that scipy.sparse.save_npz writes: a matrix as CSR, CSC, COO, BSR or DIA.
#pragma once

#include <memory>
#include <span>

#include "client/formats/array.h"

namespace rowbank::formats {

bool IsScipySparse(std::span<const Array> arrays);

absl::StatusOr<std::unique_ptr<EntryReader>> OpenScipySparse(std::span<const Array> arrays,
                                                             const Scratch& scratch);

}  // namespace rowbank::formats
