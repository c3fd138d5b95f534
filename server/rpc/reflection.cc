#include "server/rpc/reflection.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "server/rpc/blocking_service.h"
#include "server/rpc/reflection.pb.h"

namespace rowbank::server {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

void AddWithImports(const FileDescriptor* file, ServerReflectionResponse& reply) {
  std::vector<const FileDescriptor*> files = {file};
  for (size_t i = 0; file != nullptr && i < files.size(); ++i) {
    google::protobuf::FileDescriptorProto proto;
    files[i]->CopyTo(&proto);
    reply.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
    for (int k = 0; k < files[i]->dependency_count(); ++k) {
      const FileDescriptor* const imported = files[i]->dependency(k);
      if (std::ranges::count(files, imported) == 0) files.push_back(imported);
    }
  }
}

ServerReflectionResponse Reflect(const ServerReflectionRequest& request,
                                 const std::set<std::string>& services) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  ServerReflectionResponse reply;
  reply.set_valid_host(request.host());
  *reply.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const std::string& name : services) {
      reply.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (request.has_file_by_filename()) {
    AddWithImports(pool.FindFileByName(request.file_by_filename()), reply);
  } else if (request.has_file_containing_symbol()) {
    AddWithImports(pool.FindFileContainingSymbol(request.file_containing_symbol()), reply);
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    reply.mutable_all_extension_numbers_response()->set_base_type_name(type);  // None has any.
  }
  if (reply.message_response_case() == ServerReflectionResponse::MESSAGE_RESPONSE_NOT_SET) {
    reply.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    reply.mutable_error_response()->set_error_message("there is no such file, symbol or extension");
  }
  return reply;
}

}  // namespace

void AddReflectionMethod(std::set<std::string> services, BlockingService& service) {
  services.insert({"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"});
  service.Add(kReflectionPath, [services = std::move(services)](BlockingCall& call) {
    while (true) {
      ServerReflectionRequest request;
      grpc::Status read = call.Read(request);
      if (read.error_code() == grpc::StatusCode::OUT_OF_RANGE) return grpc::Status();
      if (!read.ok() || !call.Write(Reflect(request, services))) return read;
    }
  });
}

}  // namespace rowbank::server
