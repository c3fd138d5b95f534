// Prose from a dictionary in dictd's format, such as GCIDE.
#pragma once

#include <string>
#include <string_view>

namespace rowbank::skipgram {

bool IsDictionary(std::string_view text);

// Drops pronunciations, etymologies, sources, citations and grammar labels, and puts the headword
// before each numbered sense. Paragraphs stay apart.
std::string StripMarkup(std::string_view text);

}  // namespace rowbank::skipgram
