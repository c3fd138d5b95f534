// Where a connection's writes lie that the shards have applied, and may not have on disk yet.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

namespace rowbank::v1 {
class Part;
}  // namespace rowbank::v1

namespace rowbank::client {

// One record of one shard's log.
struct LogPoint {
  int shard = 0;
  uint64_t term = 0;  // The tag of v1::History::Term.
  uint64_t position = 0;
};

// Keeps the last point of each shard and term. Every lookup and write names those to its shards, so
// that none is served by a shard that has lost an earlier write of the connection.
class UnsyncedPoints {
 public:
  using Positions = std::map<std::pair<int, uint64_t>, uint64_t>;  // By shard and term.

  void Add(const LogPoint& point);
  // Adds the points of the part's shard to it.
  void Fill(v1::Part& part) const;

  const Positions& positions() const { return positions_; }

 private:
  Positions positions_;
};

}  // namespace rowbank::client
