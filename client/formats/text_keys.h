// Takes the key from each row of a text file.
#pragma once

#include <optional>
#include <string_view>

#include "client/formats/text_layout.h"

namespace rowbank::formats {

class TextKeys {
 public:
  // `layout` must outlive it.
  TextKeys(const TextLayout& layout, const ReadOptions& options);

  // Whether a key is all that stands before the values, as in word2vec and GloVe.
  bool may_have_blanks() const { return may_have_blanks_; }

  // Adds the key of the current record. The first is for one that may_have_blanks(), and checks the
  // record's width too.
  absl::Status AddFromBlanks(const Records& records, Keys& keys);
  absl::Status AddFromCell(const Records& records, Keys& keys) const;

 private:
  bool AreOneKey(std::span<const Cell> cells, size_t words) const;
  absl::Status AddQuoted(const Records& records, Keys& keys) const;
  void Add(std::string_view key, Keys& keys) const;

  const TextLayout& layout_;
  bool may_have_blanks_ = false;
  bool dim_given_ = false;
  bool pointed_ids_ = false;  // Ids are written as "7.0".
  bool all_quoted_ = false;
  std::optional<bool> trims_;
  // Between blanks: whether quotes are doubled as in CSV. It is unset until the file shows that.
  std::optional<bool> doubles_quotes_;
};

// Returns the error for a record that has more or fewer cells than the layout has columns.
absl::Status WrongWidth(const Records& records, const TextLayout& layout);

}  // namespace rowbank::formats
