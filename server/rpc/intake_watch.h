// Cuts off a request that is far too large while it is still arriving.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace rowbank::server {

// gRPC takes in all of a message before it looks at its size, and does not tell how far it has
// got. But the kernel counts the bytes of each connection. If more have come since a call began to
// read than the connection's calls may have together, that call is refused.
//
// Thread-safe. It must outlive its entries.
class IntakeWatch {
 public:
  // What the watch needs of a call. Both are called under its lock.
  class Subject {
   public:
    // As grpc::ServerContext::peer.
    virtual std::string Peer() const = 0;
    // Ends the call, whose read is under way.
    virtual void CutOff(const absl::Status& reason) = 0;

   protected:
    ~Subject() = default;
  };

  // The watch's record of a call, from its arrival until its request has been read.
  struct Entry {
    Subject& subject;
    size_t limit = 0;  // Of its request. It is 0 until the call reads.
    std::string peer = {};
    // The connection's count when the watch first saw the call read, plus the requests that other
    // calls have got since.
    std::optional<uint64_t> explained = {};
    bool is_cut_off = false;
  };
  using Handle = std::list<Entry>::iterator;

  // A call that does not read yet can be sent `window` bytes.
  explicit IntakeWatch(size_t window) : window_(window) {}

  // gRPC owns the socket, and may close it at any time.
  void AddConnection(int socket);

  Handle Add(Subject& subject);
  void BeginRead(Handle entry, size_t limit);
  // Removes the entry. Returns false if the call has been cut off.
  bool EndRead(Handle entry, size_t request_bytes);

  // Returns how soon to call it again.
  absl::Duration Tick();

 private:
  std::optional<uint64_t> BytesFrom(const std::string& peer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t window_;
  absl::Mutex mutex_;
  std::vector<std::string> peers_ ABSL_GUARDED_BY(mutex_);  // By socket. Some have been closed.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::vector<Entry*> measured_ ABSL_GUARDED_BY(mutex_);  // Those that have `explained`.
};

}  // namespace rowbank::server
