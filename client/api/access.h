// The state behind the public handles, and the library's own way of reaching it.
#pragma once

#include <memory>
#include <utility>

#include "client/api/session.h"
#include "client/engine/remote_table.h"
#include "rowbank/bank.h"
#include "rowbank/pooled_lookup.h"
#include "rowbank/table.h"

namespace rowbank::client {

// What the copies of one Table share. It keeps the connection open.
struct TableState {
  std::shared_ptr<Session> session;
  std::shared_ptr<RemoteTable> table;
  std::shared_ptr<const TableSpec> spec = table->live();  // As it was when the handle was made.
};

// A friend of the handles, for the parts of the library that are not their methods.
struct Access {
  static const std::shared_ptr<Session>& SessionOf(const Bank& bank) { return bank.session_; }
  static Table MakeTable(std::shared_ptr<Session> session, std::shared_ptr<RemoteTable> table) {
    return Table(std::make_shared<TableState>(TableState{std::move(session), std::move(table)}));
  }
  static const TableState& StateOf(const Table& table) { return *table.state_; }
  static std::shared_ptr<const PooledState>& StateOf(PooledLookup& saved) { return saved.state_; }
};

}  // namespace rowbank::client
