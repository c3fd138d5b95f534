// A small server in this process, whose traffic and files give the targets their seeds.
#pragma once

#include <memory>
#include <string>

#include "rowbank/bank.h"
#include "server/server.h"
#include "tests/support/temp_dir.h"

namespace rowbank::fuzz {

// It listens on loopback, and has one shard, so that every id belongs to it.
class Sample {
 public:
  Sample();

  // Makes anew a table of every kind, with a few rows: "dense", "half", "words" and "sparse".
  void Furnish() const;
  // Uses every call of the client on those, and leaves them and the snapshot "s" in place.
  void Exercise() const;

  // Stops the server, and requires its files to be whole and to open again.
  void StopAndCheck();

  const std::string& address() const { return server_->address(); }
  const Bank& bank() const { return bank_; }
  std::string data() const { return directory_ / "data"; }

 private:
  std::unique_ptr<server::Server> Start() const;

  test::TempDir directory_;
  std::unique_ptr<server::Server> server_;
  Bank bank_;
};

}  // namespace rowbank::fuzz
