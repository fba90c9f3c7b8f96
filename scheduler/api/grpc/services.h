#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "scheduler/api/gate.h"
#include "scheduler/api/grpc/call.h"
#include "scheduler/service/administration.h"

namespace reprise::rpc {

// The Inference and Admin services. A call's key is checked on its headers, and its request is read
// within its tenant's budget and passed to code that knows no gRPC. No call holds a thread.
// Thread-safe.
class Services {
 public:
  // The references must outlive it.
  Services(const Gate& gate, Frontend& frontend, Administration& administration,
           size_t max_request_bytes);

  // Takes a call whose head has just come.
  void Serve(const CallPointer& call, const CallHead& head) const;

 private:
  struct Exchange {
    CallPointer call;
    Caller caller;
    std::shared_ptr<BufferBudget::Share> share;
  };

  // `handle(exchange, request)` runs on the call's thread.
  template <typename Request, typename Handle>
  void Add(const std::string& path, Handle handle);
  // The call is answered with what `handle(caller, request, done)` passes to `done`. If that
  // returns a function, it is run when the call ends.
  template <typename Request, typename Response, typename Handle>
  void AddUnary(const std::string& path, Handle handle);

  const Gate& gate_;
  const size_t max_request_bytes_;
  // By path. Each parses a request, on any thread, and has it handled.
  std::map<std::string, std::function<void(const Exchange&, const std::string&)>> methods_;
};

}  // namespace reprise::rpc
