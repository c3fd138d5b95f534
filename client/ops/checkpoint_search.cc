#include "client/ops/checkpoint_search.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/io/files.h"
#include "client/io/unpack.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

namespace fs = std::filesystem;

class CheckpointSearch {
 public:
  CheckpointSearch(const UnneededOptions& options, SnapshotNames& names,
                   const net::CallContext& context)
      : options_(options), names_(names), scratch_{.interrupted = context.interrupted} {}

  absl::Status Run() {
    for (const std::string& directory : options_.checkpoints) {
      std::error_code error;
      if (const fs::directory_iterator entries(directory, error); !error) {
        roots_.push_back(fs::canonical(directory, error));
      }
      if (error) {
        return absl::FailedPreconditionError("cannot search " + Printable(directory) +
                                             " for checkpoints: " + error.message());
      }
    }
    std::vector<fs::path> pending(options_.checkpoints.begin(), options_.checkpoints.end());
    while (!pending.empty() && !names_.empty()) {
      const fs::path path = std::move(pending.back());
      pending.pop_back();
      absl::Status status = Visit(path, pending);
      if (absl::IsCancelled(status)) return status;
      if (!status.ok()) unread_.emplace(status.message());
    }
    return names_.empty() || unread_.empty() ? absl::OkStatus() : Refusal();
  }

 private:
  absl::Status Visit(const fs::path& path, std::vector<fs::path>& pending) {
    // A save, and any copy of it, has a folder with the name of its snapshot.
    names_.erase(path.filename().string());
    struct stat status = {};
    if (stat(path.c_str(), &status) != 0) {
      const absl::Status error = FileError("reach", path);
      return absl::IsNotFound(error) && LeadsInside(path) ? absl::OkStatus() : error;
    }
    // Links may lead to one place many times, or in a circle. Some file systems repeat their inode
    // numbers, so those cannot tell.
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (!error && !seen_.insert(real).second) return absl::OkStatus();
    if (S_ISDIR(status.st_mode)) return List(path, pending);
    if (!S_ISREG(status.st_mode)) return absl::OkStatus();
    RB_ASSIGN_OR_RETURN(const auto file, formats::InputFile::Open(path, scratch_));
    const auto scan = [&](formats::Source& source) { return Scan(source); };
    return Prefixed(Printable(path.string()),
                    formats::VisitUnpacked(path.filename().string(), file, scratch_, scan));
  }

  absl::Status List(const fs::path& directory, std::vector<fs::path>& pending) const {
    std::error_code error;
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      if (!IsExcluded(entry->path())) pending.push_back(entry->path());
    }
    errno = error.value();
    return error ? FileError("list", directory) : absl::OkStatus();
  }

  bool IsExcluded(const fs::path& path) const {
    return std::ranges::any_of(options_.exclude, [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0 ||
             fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
    });
  }

  // Whether a dangling link points into the searched directories. Its target has then been deleted,
  // whereas one elsewhere may be on a disk that is not mounted.
  bool LeadsInside(const fs::path& link) const {
    std::error_code error;
    const fs::path text = fs::read_symlink(link, error);
    if (error) return false;
    const fs::path target = fs::weakly_canonical(link.parent_path() / text, error);
    return !error && std::ranges::any_of(roots_, [&](const fs::path& root) {
      return std::ranges::mismatch(root, target).in1 == root.end();
    });
  }

  absl::Status Scan(formats::Source& source) {
    constexpr size_t kOverlap = 256;  // No name is longer.
    size_t kept = 0;
    for (uint64_t offset = 0; !names_.empty();) {
      RB_ASSIGN_OR_RETURN(const size_t count, source.Read(offset, std::span(block_).subspan(kept)));
      if (count == 0) break;
      offset += count;
      const std::string_view text(block_.data(), kept + count);
      for (const char* const prefix : {kSavePrefix, kStateDictPrefix}) EraseNamedIn(text, prefix);
      kept = std::min(kOverlap, text.size());
      std::memmove(block_.data(), text.data() + text.size() - kept, kept);
    }
    return absl::OkStatus();
  }

  void EraseNamedIn(std::string_view text, std::string_view prefix) {
    for (size_t at = text.find(prefix); at != text.npos; at = text.find(prefix, at + 1)) {
      std::erase_if(names_,
                    [&](const std::string& name) { return text.substr(at).starts_with(name); });
    }
  }

  absl::Status Refusal() const {
    constexpr size_t kMostNamed = 10;
    std::string message =
        "no snapshot counts as unneeded, because a checkpoint may lie in what could not be read:";
    size_t named = 0;
    for (const std::string& cause : unread_) {
      if (++named <= kMostNamed) message += "\n  " + cause;
    }
    if (named > kMostNamed) absl::StrAppendFormat(&message, "\n  and %d more", named - kMostNamed);
    return absl::FailedPreconditionError(
        message +
        "\nMake those readable, or pack them with gzip or zip. Leave out any that holds no "
        "checkpoint which you need, with --exclude PATTERN or, in Python, exclude=");
  }

  const UnneededOptions& options_;
  SnapshotNames& names_;
  const formats::Scratch scratch_;
  std::vector<fs::path> roots_;
  std::set<std::string> seen_;
  std::set<std::string> unread_;  // Each error names its file.
  std::string block_ = std::string(size_t{1} << 20, '\0');
};

}  // namespace

absl::Status EraseNamedInCheckpoints(const UnneededOptions& options, SnapshotNames& names,
                                     const net::CallContext& context) {
  return CheckpointSearch(options, names, context).Run();
}

}  // namespace rowbank::client
