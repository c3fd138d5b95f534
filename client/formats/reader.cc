#include "client/formats/reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/formats/arrow.h"
#include "client/formats/json_lines.h"
#include "client/formats/matrix_market.h"
#include "client/formats/names.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"
#include "client/formats/safetensors_index.h"
#include "client/formats/text_reader.h"
#include "client/formats/word2vec_binary.h"
#include "client/io/files.h"
#include "client/io/gzip.h"
#include "client/io/lines.h"
#include "client/io/zip.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

using namespace std::string_view_literals;

constexpr size_t kStartBytes = 4096;

struct Foreign {
  std::string_view magic;
  const char* what;
};

// What people bring by mistake.
constexpr Foreign kForeign[] = {
    {"\xfd\x37zXZ\0"sv, "compressed with xz: unpack it first"},
    {"BZh91AY", "compressed with bzip2: unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"},
    {"\x1f\x8b\x08", "compressed twice: unpack it first"},
    {"\x89HDF\r\n", "an HDF5 file: save the array with numpy.save"},
    {"FEA1\0"sv, "of Feather's first version: save it again with pyarrow"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook: save the sheet as CSV"},
    {"\x80\x02", "a Python pickle, which is never run: save the vectors as .npy or word2vec"},
    {"\x80\x03", "a Python pickle, which is never run: save the vectors as .npy or word2vec"},
    {"\x80\x04", "a Python pickle, which is never run: save the vectors as .npy or word2vec"},
    {"\x80\x05", "a Python pickle, which is never run: save the vectors as .npy or word2vec"},
    {"\xba\x16\x4f\x2f", "a whole fastText model: import the .vec file that goes with it"},
    {"version https://git-lfs", "a Git LFS pointer, and not the file that it points to"},
    {"<!DOCTYPE ", "a web page, such as a failed download leaves"},
    {"<!doctype ", "a web page, such as a failed download leaves"},
};

absl::Status RefuseForeign(std::string_view start) {
  for (const auto& [magic, what] : kForeign) {
    if (start.starts_with(magic)) return Fault("the file is %s", what);
  }
  if (start.size() > 262 && start.substr(257, 5) == "ustar" && start[99] == '\0') {
    return Fault("the file is a tar archive: unpack it first");
  }
  return absl::OkStatus();
}

bool IsBinary(FileFormat format) {
  return format == FileFormat::kNpy || format == FileFormat::kNpz ||
         format == FileFormat::kSafetensors || format == FileFormat::kWord2vecBinary ||
         NeedsArrow(format);
}

// An option that would have no effect shows that the user means another table than the file gives.
absl::StatusOr<Reader> Checked(Reader reader, const ReadOptions& options) {
  const Contents& contents =
      reader.rows != nullptr ? reader.rows->contents() : reader.entries->contents();
  const FileFormat format = contents.format;
  if (options.dim != 0 && options.dim != contents.dim) {
    return Fault("a row has %s, but --dim=%d was given", Counted(contents.dim, "value"),
                 options.dim);
  }
  if (!options.encoding.empty() && !options.listed_keys && IsBinary(format)) {
    return Fault("the format %s is not text, so --encoding does not apply", NameOf(format));
  }
  const bool of_arrays =
      format == FileFormat::kMatrixMarket || (IsBinary(format) && !NeedsArrow(format));
  if (!options.values.empty() && of_arrays) {
    return Fault("the format %s has no columns for --values to pick", NameOf(format));
  }
  return reader;
}

absl::StatusOr<std::shared_ptr<Source>> OpenBeside(const std::string& name,
                                                   const ReadOptions& options) {
  if (options.directory.empty()) return Fault("an index must be a file beside its shards");
  return InputFile::Open(options.directory + "/" + name, options.scratch);
}

absl::StatusOr<Reader> AsReader(absl::StatusOr<std::unique_ptr<RowReader>> rows) {
  RB_RETURN_IF_ERROR(rows.status());
  return Reader{.rows = *std::move(rows)};
}

// Unset for text with a row on each line, whose reader tells the kinds apart.
absl::StatusOr<std::optional<FileFormat>> Recognize(const std::shared_ptr<Source>& source,
                                                    std::string_view start,
                                                    const ReadOptions& options) {
  if (start.empty()) return Fault("the file is empty");
  if (IsNpy(start)) return FileFormat::kNpy;
  if (IsSafetensors(start)) return FileFormat::kSafetensors;
  if (const std::optional<FileFormat> format = ArrowFormatOf(start)) return format;
  RB_RETURN_IF_ERROR(RefuseForeign(start));
  RB_ASSIGN_OR_RETURN(const bool binary, IsWord2vecBinary(*source, options));
  if (binary) return FileFormat::kWord2vecBinary;
  RB_ASSIGN_OR_RETURN(const bool matrix, IsMatrixMarket(source, options));
  if (matrix) return FileFormat::kMatrixMarket;
  RB_ASSIGN_OR_RETURN(const bool json, IsJsonLines(source, options));
  if (json) return FileFormat::kJsonLines;
  // Without its banner, such a file would pass for rows of three numbers.
  if (options.format_of_path == FileFormat::kMatrixMarket) return FileFormat::kMatrixMarket;
  return std::nullopt;
}

absl::StatusOr<Reader> OpenUnpacked(const std::shared_ptr<Source>& source,
                                    const ReadOptions& options) {
  std::optional<FileFormat> format = options.format;
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, kStartBytes));
  if (format.value_or(FileFormat::kSafetensors) == FileFormat::kSafetensors &&
      IsSafetensorsIndex(start)) {
    const auto open = [&](const std::string& name) { return OpenBeside(name, options); };
    return AsReader(OpenSafetensorsIndex(*source, open, options));
  }
  if (!format) {
    RB_ASSIGN_OR_RETURN(format, Recognize(source, start, options));
  }
  if (format == FileFormat::kSafetensors) return AsReader(OpenSafetensors(source, options));
  if (format == FileFormat::kNpz) return Fault("the file is not a zip archive, as an .npz file is");
  if (format == FileFormat::kProjector) {
    return Fault("to import a projector's directory, name its tensors.tsv, and give --keys-file");
  }
  if (!options.tensor.empty()) {
    return Fault("--tensor is for a file that has several arrays, and --values picks columns");
  }
  const bool columnless = format == FileFormat::kNpy || format == FileFormat::kMatrixMarket;
  if (columnless && !options.listed_keys && !options.key_column.empty() &&
      options.key_column != "none") {
    return Fault(
        "all columns of the format %s are values: --keys-file gives the rows keys, and "
        "--key-column does not apply",
        NameOf(*format));
  }
  if (format == FileFormat::kNpy) return AsReader(OpenNpy(source, options));
  if (format == FileFormat::kWord2vecBinary) return AsReader(OpenWord2vecBinary(source, options));
  if (format == FileFormat::kMatrixMarket) return OpenMatrixMarket(source, options);
  if (format == FileFormat::kJsonLines) return AsReader(OpenJsonLines(source, options));
  if (NeedsArrow(format)) return AsReader(OpenArrow(source, options));
  return AsReader(OpenText(source, options));
}

absl::StatusOr<Reader> OpenMember(const ZipMember& member, ReadOptions options) {
  if (options.tensor == member.name) options.tensor.clear();
  options.format_of_path = FormatOfPath(member.name);
  options.directory.clear();
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Source> source, WithoutGzip(member.open()));
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 4));
  if (!IsZip(start)) return OpenUnpacked(source, options);
  RB_ASSIGN_OR_RETURN(const auto arrays, ListZip(source, options.scratch));
  return OpenNpz(arrays, options);
}

absl::StatusOr<Reader> OpenZip(std::shared_ptr<Source> source, const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(const auto members, ListZip(std::move(source), options.scratch));
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(members,
                               [&](const auto& one) { return one.name.ends_with(ending); });
  };
  if (has("data.pkl")) {
    return Fault("the file is a PyTorch pickle, which is never run: save it as safetensors");
  }
  if (has("xl/workbook.xml") || has("content.xml")) {
    return Fault("the file is a spreadsheet's workbook: save the sheet as CSV");
  }
  if (members.empty()) return Fault("the zip archive is empty");
  const auto named = std::ranges::find(members, options.tensor, &ZipMember::name);
  if (named != members.end() && !named->name.ends_with(".npy")) return OpenMember(*named, options);
  if (has(".npy")) return OpenNpz(members, options);
  if (members.size() == 1) return OpenMember(members[0], options);

  std::vector<std::string> names;
  for (const ZipMember& member : members) {
    if (names.size() < 12) names.push_back(Quoted(member.name));
  }
  return Fault("choose one of the zip archive's %s with --tensor: %s",
               Counted(members.size(), "file"), absl::StrJoin(names, ", "));
}

}  // namespace

absl::StatusOr<Reader> OpenReader(std::shared_ptr<Source> source, const ReadOptions& options) {
  RB_ASSIGN_OR_RETURN(source, WithoutGzip(std::move(source)));
  RB_ASSIGN_OR_RETURN(const std::string start, source->Peek(0, 4));
  RB_ASSIGN_OR_RETURN(Reader reader,
                      IsZip(start) ? OpenZip(source, options) : OpenUnpacked(source, options));
  return Checked(std::move(reader), options);
}

absl::StatusOr<Reader> OpenDirectory(const std::string& path, const ReadOptions& options) {
  if (options.format && !NeedsArrow(options.format)) {
    return Fault("of directories, only one of Parquet or Arrow files can be imported: name a file");
  }
  if (!options.tensor.empty()) return Fault("--tensor needs a file, such as a safetensors index");
  RB_ASSIGN_OR_RETURN(Reader reader, AsReader(OpenArrowParts(path, options)));
  return Checked(std::move(reader), options);
}

absl::Status CheckDeclaredShape(uint64_t rows, uint64_t dim, size_t value_bytes,
                                const Source& source) {
  if (dim < 1 || dim > kMaxDim) {
    return Fault("the header gives a row %d values, and it must have from 1 to %d", dim, kMaxDim);
  }
  if (rows <= source.max_size() / (dim * value_bytes)) return absl::OkStatus();
  return Fault("the header promises %s of %s, which the file is too small for: is it cut short?",
               Counted(rows, "row"), Counted(dim, "value"));
}

absl::Status CheckSparseShape(int64_t rows, int64_t columns) {
  if (rows >= 1 && columns >= 1 && columns <= INT32_MAX) return absl::OkStatus();
  return Fault("a sparse variable has at least 1 row and from 1 to %d columns, unlike %d x %d",
               INT32_MAX, rows, columns);
}

std::string Counted(uint64_t count, const std::string& noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

}  // namespace rowbank::formats
