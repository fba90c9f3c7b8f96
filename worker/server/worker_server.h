#pragma once

#include <memory>

#include "common/base/status.h"
#include "worker/config/options.h"
#include "worker/server/worker_parts.h"

namespace reprise {

// A worker's shell: the Worker service of worker.proto, health and reflection, and metrics over
// HTTP. For one thread.
class WorkerServer {
 public:
  // From here on it is alive but not ready, and answers UNAVAILABLE.
  static StatusOr<std::unique_ptr<WorkerServer>> Listen(const WorkerListenOptions& options);

  // Ends the requests that remain as UNAVAILABLE, so that schedulers move them elsewhere.
  virtual ~WorkerServer() = default;

  virtual int port() const = 0;
  virtual int metrics_port() const = 0;  // 0 if there is none.

  // Runs the worker's engine and reports ready. Call it once, and before any of the methods below.
  virtual void Serve(WorkerParts worker) = 0;

  // Reports unready and refuses new requests. Those in progress go on.
  virtual void StartDraining() = 0;
  // Whether a request has yet to end.
  virtual bool busy() const = 0;
  // An error once the device has failed.
  virtual Status health() const = 0;
  // Call it now and then, so that the health service says when the worker is stuck.
  virtual void PublishLiveness() = 0;
};

}  // namespace reprise
