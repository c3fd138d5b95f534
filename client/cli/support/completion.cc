#include "client/cli/support/completion.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace rowbank::cli {
namespace {

bool IsOption(std::string_view word) {
  return word.starts_with('-') && (word.size() == 1 || !absl::ascii_isdigit(word[1]));
}

// Follows a command line word by word.
class Walk {
 public:
  explicit Walk(const Command& program) : command_(&program) {}

  void Take(const std::string& word) {
    if (awaited_ != nullptr) return TakeValue(word);
    if (!options_ended_ && IsOption(word)) return TakeOption(word);
    if (word == "help" && !command_->commands().empty()) return;
    if (const Command* const chosen = command_->FindCommand(word)) {
      command_ = chosen;
    } else {
      ++positionals_;
    }
  }

  Completion Finish(const std::string& word) && {
    const size_t equals = word.find('=');
    if (awaited_ != nullptr) {
      OfferValues(awaited_);
    } else if (options_ended_ || !IsOption(word)) {
      for (const Command& command : command_->commands()) {
        if (positionals_ == 0) result_.candidates.push_back({command.name(), command.summary()});
      }
      const Option* const positional = NextPositional();
      OfferValues(positional);
      if (positional == nullptr && command_->commands().empty() && !options_ended_) OfferOptions();
    } else if (equals != std::string::npos) {
      result_.prefix = word.substr(0, equals + 1);
      OfferValues(command_->FindOption(word.substr(0, equals)));
    } else {
      OfferOptions();
    }
    return std::move(result_);
  }

 private:
  const Option* NextPositional() const {
    size_t before = 0;
    for (const Option& option : command_->options()) {
      if (option.names.empty() && (before++ == positionals_ || option.repeated)) return &option;
    }
    return nullptr;
  }

  void TakeOption(const std::string& word) {
    options_ended_ = word == "--";
    const size_t equals = word.find('=');
    const Option* const option = command_->FindOption(word.substr(0, equals));
    if (option == nullptr || option->value.empty()) return;
    awaited_ = option;
    if (equals != std::string::npos) TakeValue(word.substr(equals + 1));
  }

  void TakeValue(const std::string& value) {
    const std::string& name = std::exchange(awaited_, nullptr)->names.back();
    if (name == "--server") result_.server = value;
    if (name == "--namespace") result_.namespace_name = value;
  }

  void OfferValues(const Option* option) {
    if (option == nullptr) return;
    result_.value = option->value;
    for (const std::string& choice : option->choices) result_.candidates.push_back({choice});
  }

  void OfferOptions() {
    for (const Option& option : command_->options()) {
      if (!option.names.empty()) result_.candidates.push_back({option.names.back(), option.help});
    }
  }

  const Command* command_;
  const Option* awaited_ = nullptr;  // The next word is its value.
  size_t positionals_ = 0;
  bool options_ended_ = false;
  Completion result_;
};

}  // namespace

TypedLine SplitLine(std::string_view line) {
  TypedLine typed = {.words = {""}};
  bool in_word = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    char& quote = typed.open_quote;
    if (quote == 0 && absl::ascii_isspace(c)) {
      if (std::exchange(in_word, false)) typed.words.emplace_back();
      continue;
    }
    in_word = true;
    const std::string_view next = line.substr(i + 1, 1);
    if (c == '\\' && (quote == 0 || (quote == '"' && next.find_first_of("\"\\$`") == 0))) {
      typed.words.back() += next;
      ++i;
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      typed.words.back() += c;
    }
  }
  return typed;
}

Completion Complete(const Command& program, const std::vector<std::string>& words) {
  Walk walk(program);
  for (size_t i = 1; i + 1 < words.size(); ++i) walk.Take(words[i]);
  return std::move(walk).Finish(words.back());
}

}  // namespace rowbank::cli
