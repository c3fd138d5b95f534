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

// The key is a client's id and the write's sequence number.
using UnfinishedWrites = std::map<std::pair<uint64_t, uint64_t>, UnfinishedWrite>;

// Sums the applied parts of each write over shards, and then over servers. Not thread-safe.
class UnfinishedWriteFinder {
 public:
  // Adds one shard's record of a client.
  void Add(uint64_t client, const stored::Client& record);
  // Adds the sums of another server.
  void Add(const v1::SurveyResponse& response);

  v1::SurveyResponse ToResponse() const;
  // The result is exact once every shard has been added. Before that it may list finished writes.
  UnfinishedWrites Unfinished() const;

 private:
  void Add(const v1::SurveyResponse::Client& more);

  absl::flat_hash_map<uint64_t, v1::SurveyResponse::Client> clients_;
};

}  // namespace rowbank::server
