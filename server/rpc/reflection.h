// gRPC's reflection service. gRPC has an implementation, but it parses and echoes a request of any
// size, and needs no token, so anyone could make it take many times the server's memory.
#pragma once

#include <set>
#include <string>

namespace rowbank::server {

class BlockingService;

inline constexpr char kReflectionPath[] =
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";

// Clients are told of `services`, and of health and reflection.
void AddReflectionMethod(std::set<std::string> services, BlockingService& service);

}  // namespace rowbank::server
