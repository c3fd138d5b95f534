// The requests that lookups and prefetches have in common.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/batch/plan.h"
#include "client/engine/remote_table.h"
#include "client/engine/split.h"
#include "net/channels.h"
#include "rowbank/shard_map.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {

// Sends the distinct ids of some tables as v1::ReadPartsRequests. Call Add for each table, and then
// Pack. A subclass decodes the replies.
class ReadExchange : public net::Exchange {
 public:
  explicit ReadExchange(std::shared_ptr<const ShardMap> map) : map_(std::move(map)) {
    request_.set_cluster_id(map_->cluster_id);
  }

  // Returns the table's entry in the requests. `keys`, if not null, must outlive the exchange.
  v1::TableRef& Add(const RemoteTable& table, std::shared_ptr<const Plan> plan, size_t row_weight,
                    const PlannedKeys* keys = nullptr);
  void Pack() { messages_ = Split(shares_, map_->owners); }

  size_t size() const override { return messages_.size(); }
  int DestinationOf(size_t index) const override { return messages_[index].destination(); }
  void Unpack(size_t index) override { UnpackMessage(messages_, index); }
  grpc::ByteBuffer Encode(size_t index) override;

 protected:
  const Message& message(size_t index) const { return messages_[index]; }
  // Encodes one message, after `finish` has added to its request.
  grpc::ByteBuffer EncodeWith(size_t index, absl::FunctionRef<void(v1::ReadPartsRequest&)> finish);

 private:
  const std::shared_ptr<const ShardMap> map_;
  std::vector<std::shared_ptr<const Plan>> plans_;
  std::vector<Share> shares_;
  std::vector<Message> messages_;
  v1::ReadPartsRequest request_;
};

}  // namespace rowbank::client
