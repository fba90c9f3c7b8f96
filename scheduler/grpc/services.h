// The gRPC shells. Each handler authenticates, calls code that knows no gRPC, and converts the
// result. No call holds a thread.
#pragma once

#include <memory>

#include "common/rpc/server.h"
#include "scheduler/administration.h"
#include "scheduler/frontend.h"

namespace reprise {

class GrpcServices {
 public:
  // The references must outlive it.
  GrpcServices(Frontend& frontend, Administration& administration);
  ~GrpcServices();

  std::vector<RpcServer::NamedService> list() const;

 private:
  std::unique_ptr<grpc::Service> inference_;
  std::unique_ptr<grpc::Service> admin_;
};

}  // namespace reprise
