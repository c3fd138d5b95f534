#pragma once

#include "rowbank/v1/shards.pb.h"

namespace rowbank::server {

// No write depends on such a change of the catalog, so writes go on while it is synced. Under load
// that sync writes the whole log, and can take seconds.
inline bool ChangesSnapshots(const v1::CatalogChange& change) {
  return change.has_added_snapshot() || !change.dropped_snapshots().empty();
}

}  // namespace rowbank::server
