#include "tests/fuzz/sample.h"

#include <filesystem>
#include <vector>

#include "absl/strings/str_join.h"
#include "rowbank/inspection.h"
#include "rowbank/keys.h"
#include "server/node/verify.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;

}  // namespace

Sample::Sample() : server_(Start()), bank_(Require(Bank::Connect(address()))) {}

std::unique_ptr<server::Server> Sample::Start() const {
  auto server = Require(server::Server::Start({.listen = "127.0.0.1:0",
                                               .data = data(),
                                               .memory = 128 << 20,
                                               .shards = 1,
                                               .test_cache_per_shard = 4 << 20}));
  Require(server->Join());
  return server;
}

void Sample::Furnish() const {
  const Ids ids = {1, 2, 3};
  const Floats values = {1, 2, 3, 4, 5, 6};
  for (const TableSpec& spec :
       {TableSpec{.name = "dense", .dim = 2, .rows = 9, .padding_id = 0, .optimizer = Adam{}},
        TableSpec{.name = "half", .dim = 2, .dtype = Dtype::kFloat16}}) {
    Require(Require(bank_.CreateTable(spec, {.reset = true})).Push({ids, values}));
  }
  const Keys keys = {"a", "b", "a"};
  const TableSpec words = {.name = "words",
                           .dim = 2,
                           .keys = KeyType::kString,
                           .admit_after = 2,
                           .expire_after_steps = 100,
                           .keep_changes_seconds = 60};
  const Table table = Require(bank_.CreateTable(words, {.reset = true}));
  Require(table.Push({.values = values, .keys = &keys}));
  Require(table.Assign({.values = values, .keys = &keys}));
  Require(bank_.CreateSparse({.name = "sparse", .dim = 2, .rows = 9}, {Ids{1, 1, 3}, Ids{0, 1, 1}},
                             {.reset = true}));
}

void Sample::Exercise() const {
  const Ids ids = {1, 3};
  Floats rows = {0, 1, 0, 1};
  for (const TableInfo& info : Require(bank_.ListTables())) {
    const Table table = Require(bank_.OpenTable(info.spec.name));
    if (info.spec.keys == KeyType::kString) {
      const Keys keys = {"a", "c"};
      Require(table.LookupKeys(keys, rows));
      Require(table.Push({.values = rows, .keys = &keys}));
      Require(table.DeleteKeys({"b"}));
      Require(FindNearest(table, "a"));
      Require(GetTableStats(table));
      Require(table.Alter({.lr = 0.5}));
      continue;
    }
    Require(table.Lookup(ids, rows));
    Require(table.Push({ids, rows}, {.lr = 0.5}));
    Require(table.Assign({ids, rows}));
    Require(table.ScatterAdd({ids, rows}));
    if (info.spec.pattern) {
      Require(Require(SparseVariable::From(table)).Pattern());
    } else {
      Require(table.Prefetch(ids));
      Require(table.Delete(Ids{2}));
      Require(table.Scan([](const RowBatch&) { return absl::OkStatus(); }));
    }
  }
  Require(bank_.CreateSnapshot("s", {.replace = true}));
  Require(bank_.DiffSnapshot("s"));
  Require(bank_.Prune(Require(bank_.OpenTable("dense")), KeepCount{3}));
  Require(bank_.DropTable("half"));
  Require(bank_.RestoreSnapshot("s"));
  const std::string backup = directory_ / "backup";
  Require(bank_.Backup(backup));
  Require(bank_.RestoreBackup(backup));
  std::filesystem::remove_all(backup);
}

void Sample::StopAndCheck() {
  Require(server_->Stop());
  server_ = nullptr;
  const storage::Findings findings =
      Require(server::VerifyStoppedDirectory(data(), [](int, int) { return true; }));
  Require(findings.problems.empty(), absl::StrJoin(findings.problems, "; "));
  Require(Start()->Stop());
}

}  // namespace rowbank::fuzz
