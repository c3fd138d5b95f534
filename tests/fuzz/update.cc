// Computes rows from any bytes as the gradients of a log record. An input is a flag, and then the
// value of an update.
#include <array>

#include "proto/convert.h"
#include "server/catalog/stored.pb.h"
#include "server/rows/gradient_record.h"
#include "tests/fuzz/target.h"
#include "tests/support/temp_dir.h"

namespace rowbank::fuzz {
namespace {

// Row n, both dense and sparse, has n floats after its header.
storage::Store* StoreWithRowsOfEverySize() {
  static const test::TempDir directory;
  static auto* const environment = new storage::Environment(directory.path(), 1 << 20);
  const storage::StoreOptions options = {
      .directory = directory / "shard", .identity = 5, .redo_update = server::RedoGradients};
  Require(storage::Store::Create(*environment, options));
  storage::Store* const store = Require(storage::Store::Open(*environment, options)).release();
  storage::Batch batch;
  for (const storage::Kind kind : {storage::Kind::kRow, storage::Kind::kSparseRow}) {
    batch.Put({1, kind, 0}, "");
    for (int64_t id = 1; id < 64; ++id) {
      batch.Put({1, kind, id}, std::string(sizeof(RowHeader) + id * sizeof(float), '\0'));
    }
  }
  Require(store->Write(batch));
  return store;
}

void RunUpdate(std::string_view input) {
  static storage::Store* const store = StoreWithRowsOfEverySize();
  const bool salvage = Take<uint8_t>(input) % 2 == 1;
  storage::Batch batch;
  input.copy(batch.AddUpdate(1, input.size()), input.size());
  store->Derive(batch, salvage).IgnoreError();
}

// See docs/internals/formats.md.
std::vector<std::string> UpdateSeeds() {
  std::vector<std::string> seeds;
  for (const bool sparse : {false, true}) {
    stored::UpdateRule rule;
    *rule.mutable_optimizer() = wire::ToProto(Optimizer(Adagrad{}));
    rule.set_step(1);
    rule.set_dim(2);
    rule.set_sparse(sparse);
    std::string rule_bytes = rule.SerializeAsString();
    std::string seed = "\1";
    const auto append = [&](const auto& value) {
      seed.append(reinterpret_cast<const char*>(&value), sizeof(value));
    };
    append(std::array<uint32_t, 6>{1, static_cast<uint32_t>(rule_bytes.size()), 2});
    rule_bytes.resize((rule_bytes.size() + 7) / 8 * 8);
    seed += rule_bytes;
    append(std::array<int64_t, 2>{4, 0});
    if (sparse) append(std::array<uint32_t, 2>{2, 2});
    append(std::array<float, 4>{1, 2, 3, 4});
    seeds.push_back(seed);
  }
  return seeds;
}

const bool kUpdateRegistered = Register({"update", RunUpdate, UpdateSeeds});

}  // namespace
}  // namespace rowbank::fuzz
