#pragma once

#include <string>
#include <vector>

#include "scheduler/api/grpc/call.h"

namespace reprise::rpc {

// The standard service grpc.reflection.v1alpha.ServerReflection, by which tools such as grpcurl
// learn the API. Takes a call whose head has just come. It lists `services`, which must outlive the
// call, and describes whatever is linked into the program.
void ServeReflection(const CallPointer& call, const std::vector<std::string>& services);

}  // namespace reprise::rpc
