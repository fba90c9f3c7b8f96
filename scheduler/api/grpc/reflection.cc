#include "scheduler/api/grpc/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "scheduler/api/grpc/keyless.h"
#include "scheduler/api/grpc/wire.h"

namespace reprise::rpc {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

// With all that it imports.
Status DescribeFile(const FileDescriptor* file, ServerReflectionResponse& response) {
  if (file == nullptr) return NotFound("no file has that name or symbol");
  std::vector<const FileDescriptor*> files = {file};
  for (size_t next = 0; next < files.size(); ++next) {
    google::protobuf::FileDescriptorProto description;
    files[next]->CopyTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const FileDescriptor* const imported = files[next]->dependency(i);
      if (std::ranges::count(files, imported) == 0) files.push_back(imported);
    }
  }
  return OkStatus();
}

Status Reflect(const ServerReflectionRequest& request, const std::vector<std::string>& services,
               ServerReflectionResponse& response) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  switch (request.message_request_case()) {
    case ServerReflectionRequest::kListServices:
      for (const std::string& name : services) {
        response.mutable_list_services_response()->add_service()->set_name(name);
      }
      return OkStatus();
    case ServerReflectionRequest::kFileByFilename:
      return DescribeFile(pool.FindFileByName(request.file_by_filename()), response);
    case ServerReflectionRequest::kFileContainingSymbol:
      return DescribeFile(pool.FindFileContainingSymbol(request.file_containing_symbol()),
                          response);
    // The API has no extensions.
    case ServerReflectionRequest::kAllExtensionNumbersOfType:
      if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) == nullptr) {
        return NotFound("there is no such type");
      }
      response.mutable_all_extension_numbers_response()->set_base_type_name(
          request.all_extension_numbers_of_type());
      return OkStatus();
    case ServerReflectionRequest::kFileContainingExtension:
      return NotFound("there is no such extension");
    default:
      return Unimplemented("the request asks for nothing that is known");
  }
}

}  // namespace

void ServeReflection(const CallPointer& call, const std::vector<std::string>& services) {
  const auto answer = [call, &services](const ServerReflectionRequest& request) {
    ServerReflectionResponse response;
    response.set_valid_host(request.host());
    *response.mutable_original_request() = request;
    if (const Status status = Reflect(request, services, response); !status.ok()) {
      response.mutable_error_response()->set_error_code(static_cast<int>(status.code()));
      response.mutable_error_response()->set_error_message(std::string(MessageOf(status)));
    }
    call->Write(Frame(response));
  };
  ReadKeyless<ServerReflectionRequest>(call, answer, [call] { call->Finish(OkStatus()); });
}

}  // namespace reprise::rpc
