// The import of a dense table.
#include <algorithm>
#include <cmath>
#include <compare>
#include <utility>

#include "client/engine/write.h"
#include "client/formats/numbers.h"
#include "client/io/sorter.h"
#include "client/transfer/background.h"
#include "client/transfer/import.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::client {
namespace {

using formats::Counted;
using formats::Fault;
using formats::RowNames;
using formats::Rows;

constexpr size_t kBatchBytes = size_t{8} << 20;
constexpr size_t kBytesBesideValues = 128;  // For each row, in the file's keys and in the write.

size_t BatchRows(int dim) { return kBatchBytes / (sizeof(float) * dim + kBytesBesideValues); }

// Keeps only the cause of a write's error, since whatever applied is dropped with the staged table.
absl::Status WithoutOutcome(const absl::Status& status) {
  std::string message(status.message());
  for (const char* tail : {" (outcome: ", ". The write left out "}) {
    message = message.substr(0, message.rfind(tail));
  }
  return {status.code(), message};
}

// Assigns to a staged table while the next rows are read. It has a client id of its own, so that a
// write that fails does not stay with the connection.
class Lane {
 public:
  explicit Lane(const Import& import) : import_(import), background_(import.context.interrupted) {}

  absl::Status Send(const Rows& rows) {
    if (import_.cluster == nullptr) return absl::OkStatus();
    IndexedSlices slices = {.indices = rows.ids, .values = rows.values};
    if (import_.staged->spec().keys == KeyType::kString)
      slices = {.values = rows.values, .keys = &rows.keys};
    const WriteInput input = {import_.staged, slices};
    RB_ASSIGN_OR_RETURN(
        const std::shared_ptr<Write> write,
        Write::Prepare(*import_.cluster, WriteKind::kAssign, {&input, 1}, import_.context));
    ++sequence_;
    write->Stamp({client_, sequence_, sequence_});
    const net::CallContext context = {import_.context.timeout, background_.Interrupted()};
    return background_.Start([write, context]() -> absl::Status {
      const absl::StatusOr<WriteResult> result = write->Send(context);
      if (!result.ok()) return WithoutOutcome(result.status());
      return result->rejected_count == 0 ? absl::OkStatus() : Fault("a row does not fit the table");
    });
  }

  absl::Status Wait() { return background_.Wait(); }

 private:
  const Import& import_;
  const uint64_t client_ = RandomId();
  uint64_t sequence_ = 0;
  BackgroundTask background_;
};

// Sends two batches at a time, so that the servers work on one while their disks sync the other.
// Only where the last of repeated keys counts must the batches apply in order.
class Sender {
 public:
  explicit Sender(const Import& import)
      : lanes_{Lane(import), Lane(import)},
        in_order_(import.options.on_repeat == OnRepeat::kLast) {}

  absl::Status Send(const Rows& rows) { return lanes_[in_order_ ? 0 : sent_++ % 2].Send(rows); }

  absl::Status Wait() {
    RB_RETURN_IF_ERROR(lanes_[0].Wait());
    return lanes_[1].Wait();
  }

 private:
  Lane lanes_[2];
  const bool in_order_;
  size_t sent_ = 0;
};

// A file's rows as a table of one spec takes them: with ids, or with keys.
class FittedRows {
 public:
  FittedRows(std::unique_ptr<formats::RowReader> reader, const TableSpec& spec, bool guessed_ids)
      : reader_(std::move(reader)), spec_(spec), guessed_ids_(guessed_ids) {}

  const formats::Contents& contents() const { return reader_->contents(); }
  Rows& rows() { return rows_; }
  std::span<const int64_t> ids() const { return by_key() ? rows_.keys.ids() : rows_.ids; }
  std::span<const float> ValuesOf(size_t i) const {
    return std::span(rows_.values).subspan(i * spec_.dim, spec_.dim);
  }
  bool by_key() const { return spec_.keys == KeyType::kString; }
  // Set if the guess was wrong: the index of a key that is no id.
  std::optional<size_t> word() const { return word_; }

  std::string Place(int64_t place) const {
    return absl::StrFormat("%s %d", contents().place, place);
  }
  std::string NameOf(size_t i) const {
    return by_key() ? "key " + Quoted(rows_.keys[i]) : "id " + std::to_string(rows_.ids[i]);
  }

  // Whether there were more.
  absl::StatusOr<bool> Next() {
    rows_.clear();
    RB_RETURN_IF_ERROR(reader_->Read(BatchRows(spec_.dim), rows_));
    for (size_t i = 0; i < rows_.size() && !word_; ++i) {
      if (const absl::Status named = Name(i); !named.ok())
        return Prefixed(Place(rows_.places[i]), named);
    }
    if (word_) return false;
    RB_RETURN_IF_ERROR(CheckValues());
    return rows_.size() > 0;
  }

 private:
  absl::Status Name(size_t i) {
    const RowNames names = contents().names;
    if (by_key()) {
      if (names == RowNames::kIds) rows_.keys.Add(std::to_string(rows_.ids[i]));
      return CheckKeySize(rows_.keys[i]);
    }
    if (names == RowNames::kPositions) {
      rows_.ids.push_back(position_++);
    } else if (names != RowNames::kIds) {
      const std::string_view key = rows_.keys[i];
      const auto id = guessed_ids_ ? formats::ParsePlainId(key) : formats::ParseId(key);
      if (!id && !guessed_ids_)
        return Fault("the key %s is not an int64 id, nor a uint64 one", Quoted(key));
      if (!id) word_ = i;
      rows_.ids.push_back(id.value_or(0));
    }
    const int64_t id = rows_.ids[i];
    if (!spec_.rows || (id >= 0 && id < *spec_.rows)) return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrFormat("id %d is out of range [0, %d)", id, *spec_.rows));
  }

  absl::Status CheckValues() const {
    const size_t at = FindUnfit(spec_.dtype, rows_.values.data(), rows_.values.size());
    if (at == rows_.values.size()) return absl::OkStatus();
    const float value = rows_.values[at];
    const size_t i = at / spec_.dim;
    // A line may be one of the list of keys.
    const std::string row = contents().names == RowNames::kPositions ? "" : " (" + NameOf(i) + ")";
    std::string cause = "is NaN";
    if (std::isinf(value)) cause = "is infinite, or too large for float32";
    if (std::isfinite(value))
      cause = absl::StrFormat("is %g, too large for %s", value, rowbank::NameOf(spec_.dtype));
    return Fault("%s%s: the value at index %d %s", Place(rows_.places[i]), row, at % spec_.dim,
                 cause);
  }

  std::unique_ptr<formats::RowReader> reader_;
  const TableSpec& spec_;
  const bool guessed_ids_;
  Rows rows_;
  int64_t position_ = 0;
  std::optional<size_t> word_;
};

struct Occurrence {
  auto operator<=>(const Occurrence&) const = default;

  int64_t id = 0;
  int64_t place = 0;
};

// One try at an import. The ids go through a Sorter, which finds repeats in bounded memory.
class RowImport {
 public:
  RowImport(Import& import, TableSpec spec, bool guessed_ids)
      : import_(import),
        spec_(std::move(spec)),
        guessed_ids_(guessed_ids),
        seen_(import.reading.scratch),
        sender_(import) {}

  // False if the keys turn out not to be ids.
  absl::StatusOr<bool> Run(std::unique_ptr<formats::RowReader> reader) {
    FittedRows file(std::move(reader), spec_, guessed_ids_);
    RB_ASSIGN_OR_RETURN(bool more, file.Next());
    if (!file.word()) RB_RETURN_IF_ERROR(import_.Stage(spec_));
    import_.found.first_ids.clear();
    import_.found.first_values.clear();
    int64_t done = 0;
    while (more) {
      KeepFirstRows(file);
      RB_RETURN_IF_ERROR(Take(file));
      import_.Report(done += static_cast<int64_t>(file.rows().size()), file.contents().rows);
      RB_ASSIGN_OR_RETURN(more, file.Next());
    }
    RB_RETURN_IF_ERROR(sender_.Wait());
    if (const std::optional<size_t> word = file.word()) {
      if (done + *word == 0) return false;
      import_.found.notes.push_back(absl::StrFormat("the keys are strings, since that of %s is %s",
                                                    file.Place(file.rows().places[*word]),
                                                    Quoted(file.rows().keys[*word])));
      return false;
    }
    import_.found.notes.insert(import_.found.notes.begin(), file.contents().notes.begin(),
                               file.contents().notes.end());
    if (!padding_note_.empty()) import_.found.notes.push_back(padding_note_);
    import_.found.rows = done;
    RB_RETURN_IF_ERROR(SettleRepeats());
    import_.Report(done, done);
    return true;
  }

 private:
  void KeepFirstRows(FittedRows& file) const {
    ImportPreview& found = import_.found;
    const size_t wanted = import_.rows_kept - found.first_values.size() / spec_.dim;
    for (size_t i = 0; i < std::min(file.rows().size(), wanted); ++i) {
      if (file.by_key()) found.first_keys.emplace_back(file.rows().keys[i]);
      if (!file.by_key()) found.first_ids.push_back(file.ids()[i]);
      found.first_values.insert(found.first_values.end(), file.ValuesOf(i).begin(),
                                file.ValuesOf(i).end());
    }
  }

  absl::Status Take(FittedRows& file) {
    const std::span<const int64_t> ids = file.ids();
    const auto padding =
        std::ranges::find(ids, spec_.padding_key ? KeyId(*spec_.padding_key) : spec_.padding_id);
    if (const size_t i = padding - ids.begin();
        i < ids.size() && std::ranges::count(file.ValuesOf(i), 0.0F) < spec_.dim) {
      padding_note_ = "the values of " + file.NameOf(i) + " were left out, since it is the padding";
    }
    if (file.contents().names != RowNames::kPositions) {
      for (size_t i = 0; i < ids.size(); ++i)
        RB_RETURN_IF_ERROR(seen_.Add({ids[i], file.rows().places[i]}));
    }
    return sender_.Send(file.rows());
  }

  // The staged table has the last row of each key.
  absl::Status SettleRepeats() {
    const OnRepeat rule = import_.options.on_repeat;
    formats::Sorter<int64_t> firsts(import_.reading.scratch);
    std::optional<Occurrence> first;
    bool listed = false;
    int64_t repeats = 0;
    std::pair<int64_t, int64_t> earliest = {INT64_MAX, 0};  // A repeat's place, and its first's.
    RB_RETURN_IF_ERROR(seen_.Walk([&](const Occurrence& one) {
      if (!first || first->id != one.id) {
        first = one;
        listed = false;
        return absl::OkStatus();
      }
      ++repeats;
      earliest = std::min(earliest, {one.place, first->place});
      const bool lists = rule == OnRepeat::kFirst && !std::exchange(listed, true);
      return lists ? firsts.Add(first->place) : absl::OkStatus();
    }));
    if (repeats == 0) return absl::OkStatus();
    if (rule == OnRepeat::kRefuse) return RepeatError(earliest.first, earliest.second, repeats);
    import_.found.rows -= repeats;
    import_.found.notes.push_back(absl::StrFormat("%s with a repeated key %s left out",
                                                  Counted(repeats, "row"),
                                                  repeats == 1 ? "was" : "were"));
    return rule == OnRepeat::kFirst ? SendAgain(firsts) : absl::OkStatus();
  }

  absl::StatusOr<FittedRows> Reopen() const {
    RB_ASSIGN_OR_RETURN(formats::Reader reader, import_.Open());
    if (reader.rows == nullptr || reader.rows->contents().dim != spec_.dim) return ChangedError();
    return FittedRows(std::move(reader.rows), spec_, guessed_ids_);
  }

  static absl::Status ChangedError() { return Fault("the file changed while it was read"); }

  // Reads on to the row at `place`, and returns its index among the rows in hand.
  static absl::StatusOr<size_t> Seek(FittedRows& file, int64_t place) {
    const std::vector<int64_t>& places = file.rows().places;
    while (places.empty() || places.back() < place) {
      RB_ASSIGN_OR_RETURN(const bool more, file.Next());
      if (!more) return ChangedError();
    }
    return std::ranges::lower_bound(places, place) - places.begin();
  }

  absl::Status RepeatError(int64_t place, int64_t first_place, int64_t repeats) const {
    RB_ASSIGN_OR_RETURN(FittedRows file, Reopen());
    RB_ASSIGN_OR_RETURN(const size_t i, Seek(file, place));
    const std::string& source = file.contents().key_source;
    return Fault(
        "%s repeats the %s of %s%s: --on-repeat=first or --on-repeat=last keeps one of them%s",
        file.Place(place), file.NameOf(i), file.Place(first_place),
        repeats > 1 ? ", and there " + std::string(repeats == 2 ? "is " : "are ") +
                          Counted(repeats - 1, "more repeat")
                    : "",
        source.starts_with("column '") ? ", unless " + source + " is the wrong one for the keys"
                                       : "");
  }

  absl::Status SendAgain(formats::Sorter<int64_t>& places) {
    RB_ASSIGN_OR_RETURN(FittedRows file, Reopen());
    Rows picked;
    RB_RETURN_IF_ERROR(places.Walk([&](int64_t place) {
      if (picked.IsFull(BatchRows(spec_.dim))) {
        RB_RETURN_IF_ERROR(sender_.Send(picked));
        picked.clear();
      }
      RB_ASSIGN_OR_RETURN(const size_t i, Seek(file, place));
      file.by_key() ? picked.keys.Add(file.rows().keys[i]) : picked.ids.push_back(file.ids()[i]);
      picked.values.insert(picked.values.end(), file.ValuesOf(i).begin(), file.ValuesOf(i).end());
      picked.places.push_back(place);
      return absl::OkStatus();
    }));
    RB_RETURN_IF_ERROR(sender_.Send(picked));
    return sender_.Wait();
  }

  Import& import_;
  const TableSpec spec_;
  const bool guessed_ids_;
  formats::Sorter<Occurrence> seen_;
  std::string padding_note_;
  Sender sender_;
};

// Unset if only the keys themselves can tell.
std::optional<KeyType> KeyTypeFor(const Import& import, RowNames names) {
  if (import.options.keys) return import.options.keys;
  if (names == RowNames::kStrings || import.spec.padding_key) return KeyType::kString;
  if (names != RowNames::kText || import.spec.rows || import.spec.padding_id)
    return KeyType::kInteger;
  return std::nullopt;
}

absl::StatusOr<TableSpec> Fitted(const Import& import, const formats::Contents& contents,
                                 KeyType keys) {
  TableSpec spec = import.spec;
  spec.dim = contents.dim;
  spec.dtype = import.options.dtype.value_or(contents.dtype);
  spec.keys = keys;
  spec.pattern.reset();
  if (contents.names != RowNames::kPositions) return spec;
  if (keys == KeyType::kString) return Fault("its rows have no keys: --keys-file gives them some");
  if (spec.rows.value_or(INT64_MAX) < contents.rows) {
    return Fault("it has %d rows, which is more than --rows=%d", *contents.rows, *spec.rows);
  }
  if (!spec.rows && contents.rows > 0) spec.rows = contents.rows;
  return spec;
}

}  // namespace

absl::Status ImportRows(Import& import, std::unique_ptr<formats::RowReader> reader) {
  if (import.options.on_repeat == OnRepeat::kSum) {
    return Fault("--on-repeat=sum is only for the entries of a sparse matrix");
  }
  const formats::Contents contents = reader->contents();
  const std::optional<KeyType> keys = KeyTypeFor(import, contents.names);
  RB_ASSIGN_OR_RETURN(TableSpec spec, Fitted(import, contents, keys.value_or(KeyType::kInteger)));
  // A guess at ids that is wrong nearly always shows in the first rows, before any is sent.
  RB_ASSIGN_OR_RETURN(const bool whole, RowImport(import, spec, !keys).Run(std::move(reader)));
  if (whole) return absl::OkStatus();
  RB_ASSIGN_OR_RETURN(formats::Reader again, import.Open());
  if (again.rows == nullptr) return Fault("the file changed while it was read");
  RB_ASSIGN_OR_RETURN(spec, Fitted(import, again.rows->contents(), KeyType::kString));
  return RowImport(import, spec, /*guessed_ids=*/false).Run(std::move(again.rows)).status();
}

}  // namespace rowbank::client
