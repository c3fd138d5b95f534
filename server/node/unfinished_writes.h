// Adds up what shards know of clients' writes, to find those that have applied only in part.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/stored.pb.h"

namespace rowbank::server {

struct UnfinishedWrite {
  uint64_t missing_parts = 0;
  std::vector<uint32_t> generations;
};

// By client and sequence.
using UnfinishedWrites = std::map<std::pair<uint64_t, uint64_t>, UnfinishedWrite>;

// For one thread at a time.
class WriteCensus {
 public:
  // One shard's record of a client.
  void Add(uint64_t client, const stored::Client& record);
  // What another census has counted.
  void Add(const v1::SurveyResponse& response);

  v1::SurveyResponse ToResponse() const;
  // Right once every shard's records are in. A shard's that are missing can only add to it.
  UnfinishedWrites Unfinished() const;

 private:
  void Add(const v1::SurveyResponse::Client& more);

  absl::flat_hash_map<uint64_t, v1::SurveyResponse::Client> clients_;
};

}  // namespace rowbank::server
