#include "scheduler/api/grpc/health.h"

#include <algorithm>

#include "grpc/health/v1/health.pb.h"
#include "scheduler/api/grpc/keyless.h"
#include "scheduler/api/grpc/wire.h"

namespace reprise::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

std::string HealthReport(std::optional<bool> is_serving) {
  HealthCheckResponse response;
  response.set_status(!is_serving   ? HealthCheckResponse::SERVICE_UNKNOWN
                      : *is_serving ? HealthCheckResponse::SERVING
                                    : HealthCheckResponse::NOT_SERVING);
  return Frame(response);
}

}  // namespace

std::optional<bool> Health::IsServing(const std::string& service) const {
  if (service == "liveness") return monitor_.alive();
  if (!service.empty() && std::ranges::count(services_, service) == 0) return std::nullopt;
  return monitor_.ready();
}

void Health::Check(const CallPointer& call) const {
  ReadKeyless<HealthCheckRequest>(call, [this, call](const HealthCheckRequest& request) {
    const std::optional<bool> is_serving = IsServing(request.service());
    if (!is_serving) return call->Finish(NotFound("there is no such service"));
    call->Write(HealthReport(is_serving));
    call->Finish(OkStatus());
  });
}

void Health::Watch(const CallPointer& call) {
  ReadKeyless<HealthCheckRequest>(call, [this, call](const HealthCheckRequest& request) {
    const std::optional<bool> is_serving = IsServing(request.service());
    call->Write(HealthReport(is_serving));
    {
      const absl::MutexLock lock(&mutex_);
      watchers_[call] = {.service = request.service(), .told = is_serving};
    }
    call->OnEnd([this, call] {
      const absl::MutexLock lock(&mutex_);
      watchers_.erase(call);
    });
  });
}

void Health::Publish() {
  const bool is_alive = monitor_.alive();
  const bool is_ready = monitor_.ready();
  const absl::MutexLock lock(&mutex_);
  for (auto& [call, watcher] : watchers_) {
    const bool is_serving = watcher.service == "liveness" ? is_alive : is_ready;
    if (!watcher.told || std::exchange(*watcher.told, is_serving) == is_serving) continue;
    call->Post([target = call, is_serving] { target->Write(HealthReport(is_serving)); });
  }
}

}  // namespace reprise::rpc
