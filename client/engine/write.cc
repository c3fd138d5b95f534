#include "client/engine/write.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "client/batch/workers.h"
#include "client/engine/planned_keys.h"
#include "client/engine/sparse_rows.h"
#include "client/engine/sparse_write.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/status.h"
#include "net/shared_slots.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "proto/packed_rows.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

bool IsSparse(const WriteInput& input) { return input.sparse || input.table->spec().pattern; }

// The results for sparse inputs are left unset.
std::vector<absl::StatusOr<CheckedInput>> CheckDenseInputs(WriteKind kind,
                                                           std::span<const WriteInput> inputs) {
  size_t floats = 0;
  for (const WriteInput& input : inputs) {
    const IndexedSlices& slices = input.slices;
    const size_t rows = slices.keys != nullptr ? slices.keys->size() : slices.indices.size();
    if (!IsSparse(input)) floats += rows * input.table->dim();
  }
  std::vector<absl::StatusOr<CheckedInput>> results(inputs.size());
  ShareItems(inputs.size(), floats, [&](size_t i) {
    if (!IsSparse(inputs[i])) results[i] = CheckInput(kind, inputs[i]);
  });
  return results;
}

// Replaces the input's float32 rows with rows of `dtype`. Refuses a value that does not fit.
absl::Status ConvertRows(Dtype dtype, CheckedInput& input) {
  if (dtype == Dtype::kFloat32) return absl::OkStatus();
  const std::span<const float> rows = input.rows.As<float>();
  Buffer packed(rows.size() * SizeOf(dtype));
  RB_RETURN_IF_ERROR(
      input.table->Named(wire::PackRows(dtype, input.plan->distinct(), rows, packed.data())));
  input.rows = std::move(packed);
  return absl::OkStatus();
}

}  // namespace

Write::Write(const Cluster& cluster, WriteKind kind, Origin origin)
    : cluster_(cluster),
      kind_(kind),
      origin_(origin),
      dtype_(kind == WriteKind::kPush ? cluster.wire_dtype() : Dtype::kFloat32),
      request_(std::make_unique<v1::WritePartsRequest>()) {}

Write::~Write() = default;

absl::StatusOr<std::unique_ptr<Write>> Write::Prepare(const Cluster& cluster, WriteKind kind,
                                                      std::span<const WriteInput> inputs,
                                                      const net::CallContext& context,
                                                      Origin origin) {
  std::unique_ptr<Write> write(new Write(cluster, kind, origin));
  std::vector<Share> shares;
  absl::flat_hash_set<uint32_t> generations;
  for (const WriteInput& input : inputs) {
    if (const absl::Status live = input.table->CheckLive(); !live.ok()) {
      return WithOutcome(live, WriteOutcome::kNotApplied);
    }
  }
  std::vector<absl::StatusOr<CheckedInput>> results = CheckDenseInputs(kind, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const WriteInput& input = inputs[i];
    absl::StatusOr<CheckedInput>& checked = results[i];
    if (!generations.insert(input.table->generation()).second) {
      checked = input.table->Named(
          absl::InvalidArgumentError("it appears twice in one write: join its indices and values"));
    } else if (IsSparse(input)) {
      const absl::Status by_id = IdsOf(*input.table, {}, input.slices.keys).status();
      checked = by_id.ok() ? CheckSparseInput(cluster, kind, input, context) : by_id;
    }
    if (!checked.ok()) return WithOutcome(checked.status(), WriteOutcome::kNotApplied);
    if (checked->entries == nullptr) {
      RB_RETURN_IF_ERROR(
          WithOutcome(ConvertRows(write->dtype_, *checked), WriteOutcome::kNotApplied));
    }
    shares.push_back(
        {checked->plan.get(), wire::WriteWeight(RowLayout(input.table->spec())),
         /*always_sent=*/checked->entries == nullptr, checked->keys.get(),
         /*to_every_shard=*/kind == WriteKind::kPush && input.table->expires_by_steps()});
    if (kind == WriteKind::kPush) {
      write->marks_.AddTable(checked->entries == nullptr
                                 ? checked->marks
                                 : input.table->lookup_marks().ForPush(*checked->plan));
    }
    write->inputs_.push_back(*std::move(checked));
  }

  // A shard judges a relayed id by its record of that client, so every shard has to keep one.
  const std::shared_ptr<const ShardMap> map = cluster.latest_map();
  auto& part_counts = *write->request_->mutable_stamp()->mutable_part_counts();
  part_counts.Resize(static_cast<int>(map->owners.size()), 0);
  for (Message& message : Split(shares, map->owners, origin == Origin::kRelayed)) {
    for (const Part& part : message.parts) ++part_counts[part.shard];
    write->outgoing_.push_back({std::move(message)});
  }
  for (Share& share : shares)
    share = {share.plan, share.row_weight, false, share.keys, false, true};
  write->tail_ = Split(shares, map->owners);
  for (Message& message : write->tail_) {
    for (Part& part : message.parts) part.number = part_counts[part.shard]++;
  }
  write->AddSparseParts(map->owners);
  return write;
}

void Write::AddSparseParts(std::span<const int> owners) {
  auto& part_counts = *request_->mutable_stamp()->mutable_part_counts();
  for (uint32_t share = 0; share < inputs_.size(); ++share) {
    if (inputs_[share].entries == nullptr) continue;
    for (Message& message : SplitSparse(*inputs_[share].entries, share, wire::kSparseWriteWeight,
                                        owners, {part_counts.mutable_data(), owners.size()})) {
      const char* const method =
          message.is_long ? wire::kWriteLongRow.path : wire::kWriteSparseRows.path;
      outgoing_.push_back({std::move(message), method});
    }
  }
}

void Write::Stamp(const WriteId& id) {
  request_->set_cluster_id(cluster_.map().cluster_id);
  request_->set_kind(static_cast<v1::WriteKind>(kind_));
  request_->set_dtype(wire::ToProto(dtype_));
  v1::WriteStamp& stamp = *request_->mutable_stamp();
  stamp.set_client(id.client);
  stamp.set_sequence(id.sequence);
  stamp.set_lowest_unfinished(id.lowest_unfinished);
  stamp.set_fingerprint(id.fingerprint);
  for (const CheckedInput& input : inputs_) {
    v1::TableWrite& table = *request_->add_tables();
    input.table->FillRef(*table.mutable_table());
    table.set_step(input.table->step());
    table.set_marks_table(true);
    cluster_.uses().NoteWrite(input.table->generation(), /*is_push=*/kind_ == WriteKind::kPush);
    if (kind_ != WriteKind::kPush) continue;
    if (input.options.optimizer)
      *table.mutable_optimizer() = wire::ToProto(*input.options.optimizer);
    table.set_step(input.options.step.value_or(input.table->step() + 1));
    table.set_step_given(input.options.step.has_value());
    if (input.options.lr) table.set_lr(*input.options.lr);
  }
}

std::vector<uint32_t> Write::TablesInTail() const {
  std::vector<uint32_t> generations;
  if (tail_.empty()) return generations;
  for (const CheckedInput& input : inputs_) {
    if (!input.plan->tail_starts().empty()) generations.push_back(input.table->generation());
  }
  return generations;
}

void Write::SendTailNext() {
  for (Message& message : std::exchange(tail_, {})) outgoing_.push_back({std::move(message)});
}

absl::Status Write::SendLongestRow(const net::CallContext& context) {
  if (begun_ || outgoing_.size() < 2) return absl::OkStatus();
  const auto longest = std::ranges::max_element(outgoing_, {}, [&](const Outgoing& out) -> size_t {
    if (!out.is_long) return 0;
    const Segment& row = out.parts.front().segments.front();
    return inputs_[row.share].entries->lengths[row.begin];
  });
  if (!longest->is_long) return absl::OkStatus();
  std::vector<Outgoing> alone = {std::move(*longest)};
  outgoing_.erase(longest);
  std::vector<Outgoing> rest = std::exchange(outgoing_, std::move(alone));
  absl::Status status = cluster_.channels().Run(wire::kWriteParts, *this, context);
  if (!outgoing_.front().parts.empty()) rest.push_back(std::move(outgoing_.front()));
  outgoing_ = std::move(rest);
  return status;
}

absl::Status Write::SendOnce(const net::CallContext& context) {
  std::erase_if(outgoing_, [](const Outgoing& out) { return out.parts.empty(); });
  // Nothing is sent while a server is unreachable, so that the write fails whole if it has to.
  std::vector<int> shards;
  shards.reserve(outgoing_.size());
  for (const Outgoing& out : outgoing_) shards.push_back(out.destination());
  RB_RETURN_IF_ERROR(cluster_.channels().AwaitConnected(shards, context));
  RB_RETURN_IF_ERROR(SendLongestRow(context));
  closed_ = absl::OkStatus();
  RB_RETURN_IF_ERROR(cluster_.channels().Run(wire::kWriteParts, *this, context));
  return closed_;
}

absl::StatusOr<WriteResult> Write::Send(const net::CallContext& context,
                                        const UnsyncedPoints& earlier) {
  earlier_ = &earlier;
  absl::Status status = SendOnce(context);
  // A freeze or a rename reaches the shards one by one. If any shard has applied the write, all of
  // them must.
  if (wire::IsMarkedClosed(status) && begun_) {
    request_->mutable_stamp()->set_begun(true);
    status = SendOnce(context);
  }
  earlier_ = nullptr;
  all_answered_ = status.ok();
  if (!status.ok()) return WithOutcome(Prefixed(Describe(), status), Outcome());
  return TakeResult();
}

absl::StatusOr<WriteResult> Write::TakeResult() {
  WriteResult result;
  int64_t collided = 0;
  int64_t over_quota = 0;
  for (ShardRejections& shard : rejections_) {
    collided += shard.collided - std::exchange(shard.collided_reported, shard.collided);
    over_quota += shard.over_quota - std::exchange(shard.over_quota_reported, shard.over_quota);
    const int64_t reported = std::exchange(shard.count_reported, shard.count);
    if (reported == shard.count) continue;
    result.rejected_count += shard.count - reported;
    // A shard names only the first few, and a result has at least one.
    const auto first = shard.rows.begin() + (reported < std::ssize(shard.rows) ? reported : 0);
    result.rejected.insert(result.rejected.end(), first, shard.rows.end());
  }
  if (collided == 0 && over_quota == 0) return result;
  if (collided == 0) {
    const std::string consequence =
        absl::StrFormat("the %s left out %d new %s, and the rest of it has applied", Describe(),
                        over_quota, over_quota == 1 ? "row" : "rows");
    return WithOutcome(wire::OverQuotaError(cluster_.namespace_name(), consequence),
                       WriteOutcome::kIncomplete);
  }
  return WithOutcome(absl::InvalidArgumentError(absl::StrFormat(
                         "%s. The write left out %d colliding %s, and the rest of it has applied",
                         collision_.message(), collided, collided == 1 ? "key" : "keys")),
                     WriteOutcome::kIncomplete);
}

grpc::ByteBuffer Write::Encode(size_t index) {
  const std::vector<wire::Piece> payload = FillRequest(index);
  return wire::Encode(*request_, payload);
}

grpc::ByteBuffer Write::EncodeShared(size_t index, const net::SharedSlot& slot) {
  size_t bytes = 0;
  for (const wire::Piece& piece : FillRequest(index)) {
    if (piece.bytes.empty()) continue;
    std::memcpy(&slot.bytes()[bytes], piece.bytes.data(), piece.bytes.size());
    bytes += piece.bytes.size();
  }
  slot.Fill(*request_->mutable_payload_slot());
  request_->mutable_payload_slot()->set_bytes(bytes);
  return wire::Encode(*request_);
}

std::vector<wire::Piece> Write::FillRequest(size_t index) {
  const Outgoing& out = outgoing_[index];
  const auto now = std::chrono::steady_clock::now();
  if (!first_sent_) first_sent_ = now;
  if (origin_ == Origin::kOwn) {
    const auto age = std::chrono::duration_cast<std::chrono::milliseconds>(now - *first_sent_);
    request_->mutable_stamp()->set_age_ms(out.in_doubt ? age.count() + 1 : 0);
  }
  std::vector<wire::Piece> pieces;
  std::vector<wire::Piece> rows;
  request_->clear_parts();
  request_->clear_payload_slot();
  request_->set_sync_later(sync_later_);
  for (const Part& part : out.parts) {
    v1::Part& added = *request_->add_parts();
    part.Fill(added);
    earlier_->Fill(added);
  }
  marks_.Mark(out.server, *request_);
  if (out.sparse_method != nullptr) {
    const CheckedInput& input = inputs_[out.parts.front().segments.front().share];
    return SparsePayload(input, out.parts);
  }
  for (const Part& part : out.parts) {
    for (const auto [share, begin, count] : part.segments) {
      const CheckedInput& input = inputs_[share];
      pieces.push_back({input.plan, std::as_bytes(input.plan->distinct().subspan(begin, count))});
      if (kind_ == WriteKind::kDelete) continue;
      const size_t size = input.table->dim() * SizeOf(dtype_);
      rows.push_back(
          {input.rows.owner(), input.rows.As<std::byte>().subspan(begin * size, count * size)});
    }
  }
  pieces.insert(pieces.end(), rows.begin(), rows.end());
  return pieces;
}

absl::Status Write::Decode(size_t index, const grpc::ByteBuffer& bytes) {
  Outgoing& out = outgoing_[index];
  v1::WritePartsResponse reply;
  if (!wire::Decode(bytes, reply).ok() || reply.parts_size() != out.parts.size()) {
    out.in_doubt = true;
    return MalformedReply();
  }
  absl::Status error;
  std::vector<Part> failed;
  for (int i = 0; i < reply.parts_size(); ++i) {
    const v1::PartResult& result = reply.parts(i);
    if (result.code() == 0) {
      Acknowledge(out, out.parts[i], result);
      continue;
    }
    const absl::Status refusal =
        result.lost_writes()
            ? wire::LostWritesError()
            : absl::Status(static_cast<absl::StatusCode>(result.code()), result.message());
    // The other parts still go, since their answers tell whether the write has begun.
    result.closed() ? closed_.Update(wire::MarkedClosed(refusal)) : error.Update(refusal);
    out.in_doubt |= result.outcome_unknown();
    failed.push_back(std::move(out.parts[i]));
  }
  // A shard still knows a repeat when its table is closed, so no lost attempt has applied these.
  if (error.ok() && !failed.empty()) out.in_doubt = false;
  out.parts = std::move(failed);
  return error;
}

void Write::Acknowledge(const Outgoing& out, const Part& part, const v1::PartResult& result) {
  begun_ = true;
  partly_applied_ |= !part.segments.empty();
  if (result.has_unsynced()) {
    unsynced_.push_back({part,
                         {part.shard, result.unsynced().tag(), result.unsynced().position()},
                         out.sparse_method});
  }
  auto expiring = result.expiring_by_steps().begin();
  for (int i = 0; i < std::min<int>(result.steps_size(), part.segments.size()); ++i) {
    RemoteTable& table = *inputs_[part.segments[i].share].table;
    table.ObserveStep(result.steps(i));
    const bool expires = expiring != result.expiring_by_steps().end() && *expiring == i;
    table.ObserveExpiry(expires);
    if (expires) ++expiring;
  }
  if (!result.has_rejections()) return;
  rejections_.resize(cluster_.shard_count());
  ShardRejections& shard = rejections_[part.shard];
  shard.over_quota = std::max(shard.over_quota, result.rejections().over_quota());
  const v1::Collisions& collisions = result.rejections().collisions();
  if (collisions.count() > shard.collided && collisions.table() < inputs_.size()) {
    shard.collided = collisions.count();
    collision_ = inputs_[collisions.table()].table->Named(
        CollisionError(KeyOf(collisions.table(), collisions.id()).value_or(""), "the stored key",
                       collisions.stored_key()));
  }
  if (result.rejections().count() <= shard.count) return;
  shard.count = result.rejections().count();
  shard.rows.clear();
  for (const v1::Rejections::Row& row : result.rejections().rows()) {
    if (row.table() >= inputs_.size()) continue;
    shard.rows.push_back(
        {inputs_[row.table()].table->spec().name, row.id(), KeyOf(row.table(), row.id())});
  }
}

std::optional<std::string> Write::KeyOf(uint32_t input, int64_t id) const {
  const CheckedInput& checked = inputs_[input];
  if (checked.keys == nullptr) return std::nullopt;
  const std::span<const int64_t> ids = checked.plan->distinct();
  const auto found = std::ranges::find(ids, id);
  if (found == ids.end()) return std::nullopt;
  return std::string((*checked.keys)[found - ids.begin()]);
}

WriteOutcome Write::Outcome() const {
  const bool in_doubt = std::ranges::any_of(
      outgoing_, [](const Outgoing& out) { return out.in_doubt && !out.parts.empty(); });
  if (in_doubt) return WriteOutcome::kUnknown;
  return partly_applied_ ? WriteOutcome::kIncomplete : WriteOutcome::kNotApplied;
}

std::string Write::Describe() const {
  constexpr const char* kVerbs[] = {"push to ", "assign to ", "scatter-add to ",
                                    "scatter-sub from ", "delete from "};
  std::vector<const RemoteTable*> tables;
  tables.reserve(inputs_.size());
  for (const CheckedInput& input : inputs_) tables.push_back(input.table.get());
  return kVerbs[static_cast<int>(kind_) - 1] + NameTables(tables);
}

}  // namespace rowbank::client
