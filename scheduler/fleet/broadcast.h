#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "scheduler/fleet/worker_link.h"

namespace reprise {

template <typename Response>
struct WorkerAnswer {
  std::string address;
  StatusOr<Response> response;
};

// Makes one call of every worker at once, and then gives `done` their answers, in order.
template <typename Request, typename Response, typename Done>
void Broadcast(const std::vector<std::shared_ptr<WorkerLink>>& links,
               void (WorkerClient::*method)(const Request&, WorkerClient::Unary<Response>),
               const Request& request, const Done& done) {
  if (links.empty()) return done(std::vector<WorkerAnswer<Response>>());
  const auto answers = std::make_shared<std::vector<WorkerAnswer<Response>>>(links.size());
  const auto awaited = std::make_shared<std::atomic<size_t>>(links.size());
  for (size_t i = 0; i < links.size(); ++i) {
    (*answers)[i].address = links[i]->address();
    (links[i]->client().*method)(request, [=](StatusOr<Response> response) {
      (*answers)[i].response = std::move(response);
      if (--*awaited == 0) done(*answers);
    });
  }
}

}  // namespace reprise
