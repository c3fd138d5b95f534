// Random operations on a real cluster and on a few maps, which must agree.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/support/band.h"
#include "tests/support/cluster.h"
#include "tests/support/knobs.h"
#include "tests/support/range.h"
#include "tests/support/tables.h"

namespace rowbank::test {
namespace {

constexpr int kIds = 200;
constexpr float kInitial = 3;

// SGD at a rate of 1. With a momentum of 0.5 each operation rounds once, as the server's does, and
// without any the values stay whole numbers that 16 bits hold exactly.
struct ModelTable {
  struct Row {
    Floats values;
    Floats velocity;
  };

  bool sparse() const { return width < dim; }
  Row Fresh() const {
    Row row = {Floats(width, kInitial), Floats(dim)};
    row.values.resize(dim);
    return row;
  }
  Row& Stored(int64_t id) { return rows.try_emplace(id, Fresh()).first->second; }
  Floats Values(int64_t id) const {
    if (id == padding_id) return Floats(dim);
    return rows.contains(id) ? rows.at(id).values : Fresh().values;
  }

  int dim = 0;
  int width = 0;  // The columns that the pattern has.
  float momentum = 0;
  std::optional<int64_t> padding_id;
  int64_t step = 0;
  std::map<int64_t, Row> rows;
};
using ModelTables = std::map<std::string, ModelTable>;

std::vector<std::string> ModelFlags(const std::string& cache_bytes) {
  return {"--shards", "3", "--log-size", "1MiB", "--test-cache-per-shard", cache_bytes};
}

class Model : public testing::Test {
 protected:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  std::string AnyName() { return std::string(1, static_cast<char>('a' + Below(4))); }
  Ids AnyIds() {
    Ids ids(Below(40));
    for (int64_t& id : ids) id = Below(1 + Below(kIds));
    return ids;
  }

  // Calls `use` with some table, unless the name that it draws has none.
  void WithTable(const std::function<void(const Table&, ModelTable&)>& use) {
    const std::string name = AnyName();
    const absl::StatusOr<Table> table = bank_.OpenTable(name);
    ASSERT_EQ(table.status().code(),
              tables_.contains(name) ? absl::StatusCode::kOk : absl::StatusCode::kNotFound);
    if (table.ok()) use(*table, tables_[name]);
  }

  void Create() {
    const int kind = Below(4);
    ModelTable model = {.dim = 2 + Below(2) * Below(600), .momentum = kind < 2 ? 0.5F : 0};
    model.width = kind == 0 ? model.dim / 2 : model.dim;
    if (kind > 0 && Below(2) == 0) model.padding_id = Below(5);
    TableSpec spec = {.name = AnyName(), .dim = model.dim, .rows = kIds};
    spec.padding_id = model.padding_id;
    spec.optimizer = Sgd{.lr = 1, .momentum = model.momentum};
    spec.init = Constant{kInitial};
    if (kind >= 2) spec.dtype = kind == 2 ? Dtype::kFloat16 : Dtype::kBfloat16;
    ASSERT_OK(model.sparse() ? CreateBand(bank_, spec, kIds, model.width, {.reset = true}).status()
                             : bank_.CreateTable(spec, {.reset = true}).status());
    tables_[spec.name] = model;
  }

  void Drop() {
    const std::string name = AnyName();
    const absl::StatusOr<Table> handle = bank_.OpenTable(name);
    EXPECT_EQ(bank_.DropTable(name).ok(), tables_.erase(name) > 0);
    if (!handle.ok()) return;
    EXPECT_ERROR(handle->Push({}), kNotFound);
  }

  void Write(const Table& table, ModelTable& model) {
    enum { kPush, kAssign, kAdd, kSubtract };
    const int kind = std::max(0, Below(6) - 2);
    Ids ids = AnyIds();
    Floats values(ids.size() * model.dim);
    for (size_t i = 0; i < values.size(); ++i) {
      if (kind == kPush || i % model.dim < model.width)
        values[i] = static_cast<float>(Below(3) - 1);
    }
    const bool invalid = !ids.empty() && Below(10) == 0;
    if (invalid) ids.back() = kIds;
    const IndexedSlices slices = {ids, values};
    const bool as_step = kind == kPush && Below(2) == 0;
    const absl::StatusOr<WriteResult> result = as_step           ? bank_.Step({{{table, slices}}})
                                               : kind == kPush   ? table.Push(slices)
                                               : kind == kAssign ? table.Assign(slices)
                                               : kind == kAdd    ? table.ScatterAdd(slices)
                                                                 : table.ScatterSub(slices);
    ASSERT_EQ(result.status().code(),
              invalid ? absl::StatusCode::kOutOfRange : absl::StatusCode::kOk)
        << result.status();
    if (invalid) return;

    Rows joined;
    for (size_t i = 0; i < values.size(); ++i) {
      float& sum = joined.try_emplace(ids[i / model.dim], model.dim).first->second[i % model.dim];
      sum = values[i] + (kind == kAssign ? 0 : sum);
    }
    if (model.padding_id) joined.erase(*model.padding_id);
    model.step += kind == kPush ? 1 : 0;
    for (const auto& [id, given] : joined) {
      ModelTable::Row& row = model.Stored(id);
      for (int c = 0; c < model.width; ++c) {
        if (kind == kPush) row.velocity[c] = model.momentum * row.velocity[c] + given[c];
        row.values[c] = kind == kPush     ? row.values[c] - row.velocity[c]
                        : kind == kAssign ? given[c]
                        : kind == kAdd    ? row.values[c] + given[c]
                                          : row.values[c] - given[c];
      }
    }
  }

  // The ids are looked up at some later time, in whichever table then has the name.
  void LookAhead(const Table& table) {
    const Ids ids = AnyIds();
    ASSERT_OK(bank_.LookAhead({{{table, ids}}}));
    announced_[table.spec().name] = ids;
  }

  void CompareSome(const Table& table, const ModelTable& model) {
    const auto announced = announced_.extract(table.spec().name);
    Compare(table, model, announced ? announced.mapped() : AnyIds());
  }

  void Delete(const Table& table, ModelTable& model) {
    if (model.sparse()) return;
    const Ids ids = AnyIds();
    ASSERT_OK(table.Delete(ids));
    for (const int64_t id : ids) model.rows.erase(id);
  }

  static void Compare(const Table& table, const ModelTable& model, const Ids& ids) {
    const Floats rows = Read(table, ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      const std::span row = std::span(rows).subspan(i * model.dim, model.dim);
      ASSERT_EQ(Floats(row.begin(), row.end()), model.Values(ids[i])) << "row " << ids[i];
    }
  }

  static void CompareAll(const Table& table, const ModelTable& model) {
    Compare(table, model, Range(0, kIds));
    ASSERT_OK_AND_ASSIGN(const TableInfo info, table.Describe());
    EXPECT_EQ(info.step, model.step);
    if (model.sparse()) return;
    Rows stored;
    for (const auto& [id, row] : model.rows) stored[id] = row.values;
    EXPECT_TRUE(ScanAll(table) == stored);
    EXPECT_EQ(info.rows_stored, stored.size());
  }

  void Snapshot() {
    const std::string name = AnyName();
    if (Below(4) == 0) {
      EXPECT_EQ(bank_.DeleteSnapshot(name).ok(), snapshots_.erase(name) > 0);
      return;
    }
    ASSERT_OK(bank_.CreateSnapshot(name, {.replace = true}));
    snapshots_[name] = tables_;
  }

  // All tables or one under any name, and straight from the snapshot or by way of a backup.
  void Restore() {
    const std::string name = AnyName();
    RestoreOptions options;
    if (Below(2) == 0) options.tables.push_back({AnyName(), AnyName()});
    const TempDir backup;
    const bool backed_up = Below(2) == 0 && bank_.Backup(backup.path(), {.snapshot = name}).ok();
    const absl::Status restored = (backed_up ? bank_.RestoreBackup(backup.path(), options)
                                             : bank_.RestoreSnapshot(name, options))
                                      .status();
    if (!snapshots_.contains(name) ||
        (!options.tables.empty() && !snapshots_[name].contains(options.tables[0].name))) {
      EXPECT_ERROR(restored, kNotFound);
      return;
    }
    ASSERT_OK(restored);
    for (const auto& [table, model] : snapshots_[name]) {
      if (options.tables.empty()) {
        tables_[table] = model;
      } else if (options.tables[0].name == table) {
        tables_[options.tables[0].new_name] = model;
      }
    }
  }

  void Restart() {
    const int server = Below(2);
    if (const int kind = Below(3); kind == 0) {
      cluster_.Terminate(server);
    } else {
      kind == 1 ? cluster_.Kill(server) : cluster_.CutPower(server);
    }
    // Only a shard that does not evict logs gradients.
    cluster_.SetFlags(ModelFlags(Below(2) == 0 ? "262144" : "16777216"));
    cluster_.Start(server);
    // A drop that has to be sent again may find that it has gone through.
    ASSERT_OK(bank_.ListTables());
  }

  std::mt19937_64 random_{static_cast<uint64_t>(Knob("SEED", 1))};
  Cluster cluster_{std::vector<Host>(2), ModelFlags("262144"), Cluster::Disks::kFaulty};
  Bank bank_ = cluster_.Connect();
  ModelTables tables_;
  std::map<std::string, Ids> announced_;
  std::map<std::string, ModelTables> snapshots_;
};

TEST_F(Model, AgreesWithAClusterThroughRandomOperationsAndRestarts) {
  const std::pair<int, std::function<void()>> operations[] = {
      {45, [&] { WithTable([&](auto& table, auto& model) { Write(table, model); }); }},
      {20, [&] { WithTable([&](auto& table, auto& model) { CompareSome(table, model); }); }},
      {15, [&] { WithTable([&](auto& table, auto&) { LookAhead(table); }); }},
      {6, [&] { WithTable([&](auto& table, auto& model) { Delete(table, model); }); }},
      {6, [&] { WithTable(CompareAll); }},
      {4, [&] { Create(); }},
      {1, [&] { Drop(); }},
      {3, [&] { Snapshot(); }},
      {3, [&] { Restore(); }},
      {1, [&] { Restart(); }},
  };
  std::vector<const std::function<void()>*> by_weight;
  for (const auto& [weight, run] : operations) by_weight.insert(by_weight.end(), weight, &run);
  for (int64_t i = 0, count = Knob("OPERATIONS", 600); i < count && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    (*by_weight[random_() % by_weight.size()])();
  }
  ASSERT_EQ(bank_.ListTables()->size(), tables_.size());
  for (const auto& [name, model] : tables_) CompareAll(*bank_.OpenTable(name), model);
}

}  // namespace
}  // namespace rowbank::test
