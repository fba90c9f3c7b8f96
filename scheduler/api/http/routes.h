#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/net/http/connection.h"
#include "scheduler/api/gate.h"
#include "scheduler/api/http/dialect.h"
#include "scheduler/api/http/origins.h"
#include "scheduler/service/monitor.h"

namespace reprise::http {

// The scheduler's HTTP port: it answers probes and scrapers, and passes every other request to the
// dialect that has its path. Thread-safe.
class Routes {
 public:
  struct Options {
    OriginPolicy origins;
    bool needs_keys = false;
    uint64_t max_body_bytes = 0;
  };

  // The first dialect also words the errors that belong to none. The references must outlive it.
  Routes(Options options, const Gate& gate, const Monitor& monitor, std::vector<Dialect> dialects);

  // Answers the connection's current request, now or later. Call it on the connection's thread.
  void Serve(const std::shared_ptr<Connection>& connection) const;

  // For a request whose path is not known.
  Response Refusal(const Status& error) const { return dialects_.front().refusal(error); }

 private:
  // At most one of the last two is set.
  struct Match {
    const Dialect* dialect = nullptr;
    const Dialect::Resource* resource = nullptr;
    const Dialect::Action* action = nullptr;
  };

  Match Find(const std::string& path) const;
  StatusOr<Response> Probe(const RequestHead& request) const;
  Response MetricsPage(const RequestHead& request) const;
  StatusOr<Response> Get(const Dialect::Resource& resource, Connection& connection) const;
  // An error comes before any of the body is read, so that a refused request costs no memory.
  Status Post(const Match& match, const std::shared_ptr<Connection>& connection) const;
  Status Receive(const Match& match, const std::shared_ptr<Connection>& connection,
                 const Caller& opener) const;

  const Options options_;
  const Gate& gate_;
  const Monitor& monitor_;
  const std::vector<Dialect> dialects_;
};

}  // namespace reprise::http
