#include "client/engine/fetch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "client/engine/read_exchange.h"
#include "core/dtype.h"
#include "core/status.h"
#include "net/shared_slots.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

absl::Status TooFewRows() { return absl::InternalError("the reply has too few rows"); }

void SkipPadding(wire::PayloadReader& reader, Dtype dtype, size_t values) {
  uint32_t padding = 0;
  reader.Read(&padding, PaddedBytes(dtype, values) - values * SizeOf(dtype));
}

// These two read one segment out of a reply, and convert its rows to float32.
absl::Status ReceiveRows(wire::PayloadReader& reader, Dtype dtype, std::span<float> rows) {
  if (reader.remaining() < PaddedBytes(dtype, rows.size())) return TooFewRows();
  reader.ReadValues(dtype, rows);
  SkipPadding(reader, dtype, rows.size());
  return absl::OkStatus();
}

absl::Status ReceiveChangedRows(wire::PayloadReader& reader, Dtype dtype, size_t dim,
                                std::span<float> rows) {
  const size_t count = rows.size() / dim;
  std::vector<uint64_t> bits(wire::ChangeBitsBytes(count) / sizeof(uint64_t));
  if (reader.remaining() < wire::ChangeBitsBytes(count)) return TooFewRows();
  reader.Read(bits.data(), wire::ChangeBitsBytes(count));
  std::vector<size_t> changed;
  for (size_t word = 0; word < bits.size(); ++word) {
    for (uint64_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      changed.push_back(word * 64 + std::countr_zero(rest));
    }
  }
  if (!changed.empty() && changed.back() >= count) return MalformedReply();
  if (reader.remaining() < PaddedBytes(dtype, changed.size() * dim)) return TooFewRows();
  for (const size_t row : changed) reader.ReadValues(dtype, rows.subspan(row * dim, dim));
  SkipPadding(reader, dtype, changed.size() * dim);
  return absl::OkStatus();
}

// A shard's rows may come in several parts, and are only as new as the oldest of those.
void MergeVersion(const v1::ShardVersion& part, FetchedRows::Version& shard) {
  const bool is_first = shard.position == UINT64_MAX;
  shard = {is_first || shard.instance == part.instance() ? part.instance() : 0,
           std::min(shard.position, part.position())};
}

class FetchExchange : public ReadExchange {
 public:
  FetchExchange(const Cluster& cluster, std::span<FetchedRows> fetches,
                const UnsyncedPoints& unsynced, bool ahead)
      : ReadExchange(cluster.latest_map()),
        cluster_(cluster),
        fetches_(fetches),
        unsynced_(unsynced),
        ahead_(ahead) {
    for (FetchedRows& fetch : fetches) {
      const size_t weight = wire::ReadWeight(RowLayout(fetch.table->spec()));
      Add(*fetch.table, fetch.plan, weight, fetch.keys.get())
          .set_read_as(wire::ToProto(SentAs(fetch)));
      fetch.marks.clear();
      if (ahead) fetch.versions.resize(cluster.shard_count());
    }
    Pack();
  }

  absl::Status Run(const net::CallContext& context) {
    absl::Status read = cluster_.channels().Run(wire::kReadParts, *this, context);
    if (read.ok()) return read;
    std::vector<const RemoteTable*> tables;
    for (const FetchedRows& fetch : fetches_) tables.push_back(fetch.table);
    return Prefixed("lookup in " + NameTables(tables), read);
  }

 private:
  // A 16-bit table's own dtype is exact, and no other is smaller.
  Dtype SentAs(const FetchedRows& fetch) const {
    const Dtype stored = fetch.table->spec().dtype;
    return stored == Dtype::kFloat32 ? cluster_.wire_dtype() : stored;
  }
  // Returns the version as of which the rows are here already, or null.
  const FetchedRows::Version* VersionOf(uint32_t share, size_t shard) const {
    const std::vector<FetchedRows::Version>& versions = fetches_[share].versions;
    return !ahead_ && !versions.empty() && versions[shard].instance != 0 ? &versions[shard]
                                                                         : nullptr;
  }

  bool WantsSlot(size_t index) const override { return message(index).is_worth_sharing(); }
  grpc::ByteBuffer Encode(size_t index) override { return EncodeFor(index, nullptr); }
  grpc::ByteBuffer EncodeShared(size_t index, const net::SharedSlot& slot) override {
    return EncodeFor(index, &slot);
  }
  absl::Status Decode(size_t index, const grpc::ByteBuffer& bytes) override {
    return DecodeFrom(index, bytes, nullptr);
  }
  absl::Status DecodeShared(size_t index, const grpc::ByteBuffer& bytes,
                            const net::SharedSlot& slot) override {
    return DecodeFrom(index, bytes, &slot);
  }

  grpc::ByteBuffer EncodeFor(size_t index, const net::SharedSlot* slot) {
    return EncodeWith(index, [&](v1::ReadPartsRequest& request) {
      request.set_ahead(ahead_);
      request.clear_reply_slot();
      if (slot != nullptr) slot->Fill(*request.mutable_reply_slot());
      for (v1::Part& part : *request.mutable_parts()) {
        unsynced_.Fill(part);
        for (v1::Segment& segment : *part.mutable_segments()) {
          const FetchedRows::Version* const version = VersionOf(segment.table(), part.shard());
          if (version == nullptr) continue;
          segment.mutable_changed_since()->set_instance(version->instance);
          segment.mutable_changed_since()->set_position(version->position);
        }
      }
    });
  }

  absl::Status DecodeFrom(size_t index, const grpc::ByteBuffer& bytes,
                          const net::SharedSlot* slot) {
    wire::PayloadReader reader;
    v1::ReadPartsResponse reply;
    RB_RETURN_IF_ERROR(reader.Open(bytes, reply));
    if (reply.lost_writes()) return wire::LostWritesError();
    if (slot != nullptr && reply.shared_bytes() > 0) {
      if (reply.shared_bytes() > slot->bytes().size()) return MalformedReply();
      reader.Borrow(slot->bytes().first(reply.shared_bytes()));
    }
    for (int i = 0; i < std::min<int>(reply.marks_size(), fetches_.size()); ++i) {
      AddMark(fetches_[i].marks, message(index).server, reply.marks(i));
    }
    int next = 0;
    for (const Part& part : message(index).parts) {
      for (const Segment& segment : part.segments) {
        FetchedRows& fetch = fetches_[segment.share];
        const size_t dim = fetch.table->dim();
        const auto rows = fetch.rows.As<float>().subspan(segment.begin * dim, segment.count * dim);
        RB_RETURN_IF_ERROR(reply.only_changed() && VersionOf(segment.share, part.shard) != nullptr
                               ? ReceiveChangedRows(reader, SentAs(fetch), dim, rows)
                               : ReceiveRows(reader, SentAs(fetch), rows));
        if (!ahead_) continue;
        // A server of release 0.1.0 gives no versions.
        MergeVersion(next < reply.versions_size() ? reply.versions(next++) : v1::ShardVersion(),
                     fetch.versions[part.shard]);
      }
    }
    return absl::OkStatus();
  }

  const Cluster& cluster_;
  const std::span<FetchedRows> fetches_;
  const UnsyncedPoints& unsynced_;
  const bool ahead_;
};

}  // namespace

absl::StatusOr<FetchedRows> PlanRows(RemoteTable& table, std::span<const int64_t> ids,
                                     const Keys* keys) {
  RB_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, table.PlanFor(ids));
  RB_ASSIGN_OR_RETURN(auto planned_keys, PlannedKeys::Make(table, *plan, keys));
  Buffer rows(plan->distinct().size() * table.dim() * sizeof(float));
  return FetchedRows{&table, std::move(plan), std::move(rows), std::move(planned_keys)};
}

absl::Status FetchRows(const Cluster& cluster, std::span<FetchedRows> fetches,
                       const UnsyncedPoints& unsynced, const net::CallContext& context) {
  return FetchExchange(cluster, fetches, unsynced, /*ahead=*/false).Run(context);
}

absl::Status FetchAhead(const Cluster& cluster, std::span<FetchedRows> fetches,
                        const UnsyncedPoints& unsynced, const net::CallContext& context) {
  return FetchExchange(cluster, fetches, unsynced, /*ahead=*/true).Run(context);
}

}  // namespace rowbank::client
