// The library's own way into its public handles.
#pragma once

#include <memory>
#include <utility>

#include "rowbank/bank.h"
#include "rowbank/pooled_lookup.h"
#include "rowbank/table.h"

namespace rowbank::net {
class Dialer;
}  // namespace rowbank::net

namespace rowbank::client {

struct Access {
  static const net::Dialer& DialerOf(const Bank& bank);
  static const std::shared_ptr<Session>& SessionOf(const Bank& bank) { return bank.session_; }
  static Table MakeTable(std::shared_ptr<TableState> state) { return Table(std::move(state)); }
  static const TableState& StateOf(const Table& table) { return *table.state_; }
  static std::shared_ptr<const PooledState>& StateOf(PooledLookup& saved) { return saved.state_; }
};

}  // namespace rowbank::client
