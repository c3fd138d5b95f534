// Opens a shard whose store holds any values, as though their checksums were right, and reads and
// writes its tables. An input is a series of keys and values.
#include "server/shard/shard.h"

#include <array>
#include <filesystem>

#include "core/sparse_layout.h"
#include "proto/key_list.h"
#include "rowbank/keys.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "server/node/manifest.h"
#include "server/shard/read.h"
#include "server/shard/write.h"
#include "storage/store_state.h"
#include "tests/fuzz/sample.h"
#include "tests/fuzz/target.h"

namespace rowbank::fuzz {
namespace {

using server::Shard;
using storage::Key;
using storage::Store;

constexpr std::array<int64_t, 3> kIds = {1, 2, 3};

void SendPart(Shard& shard, const v1::TableRef& table, v1::WriteKind kind, uint64_t client,
              const server::PartData& data, const v1::Segment& segment = {}) {
  v1::WritePartsRequest request;
  request.set_kind(kind);
  request.mutable_stamp()->set_client(client);
  request.mutable_stamp()->set_sequence(kind);
  request.mutable_stamp()->set_age_ms(0);
  request.mutable_stamp()->add_part_counts(1);
  *request.add_tables()->mutable_table() = table;
  request.mutable_tables(0)->set_step(2);
  *request.add_parts()->add_segments() = segment;
  request.mutable_parts(0)->mutable_segments(0)->set_count(data.ids.size());
  WritePart(shard, request, request.parts(0), data);
}

void UseDense(Shard& shard, const v1::TableRef& table, uint64_t client) {
  std::vector<float> rows(kIds.size() * table.dim());
  LookupRows(shard, table, kIds, rows.data()).IgnoreError();
  SendPart(shard, table, v1::WRITE_KIND_PUSH, client, {kIds, rows});
  SendPart(shard, table, v1::WRITE_KIND_ADD, client, {kIds, rows});
  SendPart(shard, table, v1::WRITE_KIND_DELETE, client, {std::span(kIds).first(1), {}});
  ScanStoredRows(shard, table, std::nullopt).IgnoreError();
}

void UseKeys(Shard& shard, const v1::TableRef& table, uint64_t client) {
  const std::array ids = {KeyId("a")};
  v1::Segment segment;
  wire::AddKey("a", *segment.mutable_keys());
  std::vector<float> row(table.dim());
  LookupRows(shard, table, ids, row.data(), Dtype::kFloat32, segment).IgnoreError();
  SendPart(shard, table, v1::WRITE_KIND_PUSH, client, {ids, row}, segment);
  SendPart(shard, table, v1::WRITE_KIND_DELETE, client, {ids, {}}, segment);
}

void UseSparse(Shard& shard, const v1::TableRef& table, uint64_t client) {
  const auto page = ScanPattern(shard, table, std::nullopt);
  if (!page.ok()) return;
  size_t entries = 0;
  for (const uint32_t length : page->lengths) entries += length;
  if (entries > kMaxRowEntries) return;  // As the service would.
  std::vector<float> values(entries);
  for (const v1::EntryField field : {v1::ENTRY_FIELD_COLUMNS, v1::ENTRY_FIELD_VALUES}) {
    LookupEntries(shard, table, field, {page->ids, page->lengths},
                  reinterpret_cast<char*>(values.data()))
        .IgnoreError();
  }
  SendPart(shard, table, v1::WRITE_KIND_PUSH, client, {page->ids, values, page->lengths});
}

void RunShard(std::string_view input) {
  static const test::TempDir directory;
  static auto* const environment = new storage::Environment(directory.path(), 1 << 20);
  const storage::StoreOptions options = {directory / "shard", 5, 4 << 20, 4 << 20};
  static const absl::Status blank = Store::Create(*environment, {directory / "blank", 5});
  Require(blank);
  std::filesystem::remove_all(options.directory);
  std::filesystem::copy(directory / "blank", options.directory,
                        std::filesystem::copy_options::recursive);
  std::unique_ptr<Store> store = Require(Store::Open(*environment, options));

  storage::Batch batch;
  uint64_t client = 1;
  while (!input.empty()) {
    const Key key = {Take<uint8_t>(input), Take<storage::Kind>(input), Take<int64_t>(input),
                     Take<uint8_t>(input)};
    const std::string_view value = TakePiece(input);
    // The store's own record is not a shard's to write.
    if (key.kind != storage::Kind::kCheckpoint) batch.Put(key, value);
    if (key.kind == storage::Kind::kClient) client = key.id;
  }
  Require(store->Write(batch));
  const auto shard = Shard::Open(std::move(store), {});
  if (!shard.ok()) return;
  for (const auto& table : (*shard)->catalog().All()) {
    v1::TableRef ref;
    ref.set_id(table->id);
    ref.set_generation(table->generation);
    ref.set_dim(table->spec.dim);
    if (table->spec.keys == KeyType::kString) UseKeys(**shard, ref, client);
    (table->spec.pattern ? UseSparse : UseDense)(**shard, ref, client);
  }
  (*shard)->ExpireClients().IgnoreError();
}

std::vector<std::string> ShardSeeds() {
  Sample sample;
  sample.Furnish();
  Require(sample.bank().CreateSnapshot("s"));
  sample.StopAndCheck();
  const std::string manifest = ReadFile(server::ManifestPathIn(sample.data()));
  storage::Environment environment(sample.data(), 1 << 20);
  const auto store = Require(
      Store::Open(environment, {server::ShardPathIn(sample.data(), 0),
                                Require(server::ParseManifest("", manifest)).identities(0)}));
  std::string seed;
  Require(store->state().database->ScanAll([&](const Key& key, std::string_view value) {
    seed += {static_cast<char>(key.table), static_cast<char>(key.kind)};
    seed.append(reinterpret_cast<const char*>(&key.id), sizeof(key.id));
    seed += static_cast<char>(key.chunk);
    AppendPiece(value, seed);
    return true;
  }));
  return {seed};
}

const bool kShardRegistered = Register({"shard", RunShard, ShardSeeds});

}  // namespace
}  // namespace rowbank::fuzz
