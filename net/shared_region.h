// Memory that a server shares with one client on its host, and how the client comes to have it.
//
// The client listens on an abstract Unix socket, and names that in a call. The server connects,
// which works only within one network namespace, and sends a descriptor with a random id. Anyone on
// the host could connect too, so the client takes only the region whose id is in the call's reply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/file.h"

namespace rowbank::net {

// Owns a mapping of wire::kRegionBytes, and the connection to its other user. Thread-safe.
class SharedRegion {
 public:
  // Makes a region, which cannot be resized, and sends it to whoever listens under that name.
  static absl::StatusOr<std::unique_ptr<SharedRegion>> Send(uint64_t socket_name);

  SharedRegion(uint64_t id, char* data, File connection);
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  ~SharedRegion();

  uint64_t id() const { return id_; }
  // The other process can change these bytes at any time, so copy them before they are checked.
  std::span<char> slot(size_t index) const;
  // Whether the other process has let go of it, or has ended.
  bool IsAbandoned() const;

 private:
  const uint64_t id_;
  char* const data_;
  const File connection_;
};

// Listens for the region that a server is about to send.
class RegionListener {
 public:
  static absl::StatusOr<RegionListener> Open();

  uint64_t name() const { return name_; }
  // Takes the region with this id, which must have been sent by now.
  absl::StatusOr<std::unique_ptr<SharedRegion>> Receive(uint64_t id) const;

 private:
  RegionListener(uint64_t name, File socket) : name_(name), socket_(std::move(socket)) {}

  uint64_t name_;
  File socket_;
};

}  // namespace rowbank::net
