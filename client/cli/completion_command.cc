// Shell completion. Each shell's script hands the line so far to `rowbank __complete`, and so knows
// no command itself. The answer's first line is "words", "files" or "directories"; each further one
// is a candidate and, except for bash, perhaps a tab and its help.
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/live_names.h"
#include "client/cli/support/completion.h"
#include "core/namespaces.h"
#include "core/text.h"

namespace rowbank::cli {
namespace {

constexpr char kBash[] = R"sh(_rowbank() {
  local lines
  mapfile -t lines < <("${1/#\~\//$HOME/}" __complete bash "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
  COMPREPLY=("${lines[@]:1}")
  case ${lines[0]-} in
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
  esac
}
complete -F _rowbank rowbank
)sh";

constexpr char kZsh[] = R"sh(#compdef rowbank
_rowbank() {
  local -a lines described
  local line typed="${(j: :)words[1,CURRENT-1]} $QIPREFIX$PREFIX"
  lines=("${(@f)$(${(Q)words[1]/#\~\//$HOME/} __complete zsh $typed 2>/dev/null)}")
  case $lines[1] in
    files) compset -P '--*='; _files ;;
    directories) compset -P '--*='; _files -/ ;;
    *)
      for line in "${(@)lines[2,-1]}"; do
        line=${${line//\\/\\\\}//:/\\:}
        described+=("${line/$'\t'/:}")
      done
      _describe rowbank described ;;
  esac
}
if [[ $funcstack[1] == _rowbank ]]; then _rowbank "$@"; else compdef _rowbank rowbank; fi
)sh";

constexpr char kFish[] = R"sh(function __rowbank_complete
    set -l program (commandline -opc)[1]
    set -l lines ($program __complete fish (commandline -pc | string collect) 2>/dev/null)
    switch "$lines[1]"
        case files
            __fish_complete_path (commandline -tc)
        case directories
            __fish_complete_directories (commandline -tc)
        case '*'
            string join \n -- $lines[2..]
    end
end
complete -c rowbank -f -a '(__rowbank_complete)'
)sh";

// `text` as it has to be typed after `open_quote`. Bash inserts a candidate as it is.
std::string ForBash(std::string_view text, char open_quote) {
  std::string typed;
  for (const char c : text) {
    const auto among = [c](std::string_view some) { return some.find(c) != std::string::npos; };
    if (open_quote == 0) {
      const bool plain = absl::ascii_isalnum(c) || !absl::ascii_isascii(c) || among("-_./+,%");
      if (!plain) typed += '\\';
      typed += c;
    } else if (c == open_quote || (open_quote == '"' && among("\\$`!"))) {
      absl::StrAppendFormat(&typed, "%c\\%c%c", open_quote, c, open_quote);
    } else {
      typed += c;
    }
  }
  return typed;
}

const char* KindOf(std::string_view value) {
  return value == "FILE" || value == "PATH" ? "files" : value == "DIR" ? "directories" : "words";
}

}  // namespace

void AddCompletionCommand(Command& program, Context& context) {
  const auto shell = std::make_shared<std::string>();
  Command& command = context.AddCommand(program, "completion", "Print a shell's completion script",
                                        "  source <(rowbank completion bash)\n"
                                        "  rowbank completion zsh > ~/.zfunc/_rowbank\n"
                                        "  rowbank completion fish | source");
  command.Add("SHELL", "bash, zsh or fish", Text(*shell))
      .Required()
      .Choices({"bash", "zsh", "fish"});
  command.SetAction([&context, shell] {
    const char* const script = *shell == "bash"   ? kBash
                               : *shell == "zsh"  ? kZsh
                               : *shell == "fish" ? kFish
                                                  : nullptr;
    if (script == nullptr) return UsageError(Quoted(*shell) + " is not bash, zsh or fish");
    if (context.json()) {
      PrintJson({{"shell", *shell}, {"script", script}});
    } else {
      absl::PrintF("%s", script);
    }
    return absl::OkStatus();
  });
}

bool AnswerShell(const Command& program, const Context& context, std::span<char* const> arguments) {
  if (arguments.size() < 4 || std::string_view(arguments[1]) != "__complete") return false;
  const bool bash = std::string_view(arguments[2]) == "bash";
  const TypedLine line = SplitLine(arguments[3]);
  const std::string& word = line.words.back();
  // Bash replaces only the end of a word that has a ':', a '=' or a quote.
  size_t kept = 0;
  if (bash && arguments.size() > 4) {
    const std::string quote(line.open_quote != 0 ? 1 : 0, line.open_quote);
    kept = word.size() - std::min(word.size(), SplitLine(quote + arguments[4]).words.back().size());
  }

  Completion completion = Complete(program, line.words);
  // A server given as a variable is not expanded here.
  const bool has_server = ParseHostPort(completion.server).ok();
  const bool has_namespace = IsPlainName(completion.namespace_name);
  for (std::string& name :
       LiveNames(has_server ? completion.server : context.server(),
                 has_namespace ? completion.namespace_name : context.namespace_name(),
                 completion.value)) {
    if (Printable(name) == name) completion.candidates.push_back({std::move(name)});
  }
  absl::PrintF("%s\n", KindOf(completion.value));
  for (const Candidate& candidate : completion.candidates) {
    const std::string text = completion.prefix + candidate.text;
    if (!text.starts_with(word)) continue;
    if (bash) {
      absl::PrintF("%s\n", ForBash(text.substr(kept), line.open_quote));
    } else {
      absl::PrintF("%s%s%s\n", text, candidate.help.empty() ? "" : "\t", candidate.help);
    }
  }
  return true;
}

}  // namespace rowbank::cli
