#include "scheduler/config/flags.h"

#include <cmath>
#include <limits>

#include "common/flags/flag_set.h"
#include "common/flags/ready_report.h"
#include "scheduler/config/cors_origin.h"

namespace reprise {
namespace {

void AddListeningFlags(FlagSet& flags, SchedulerOptions* options) {
  flags.StartSection("Listening");
  flags.Add("host", &options->listen.host, "The address to listen on");
  flags.Add("grpc-port", &options->listen.grpc_port, "The gRPC port; 0 takes a free one");
  flags.Add("http-port", &options->listen.http_port, "The HTTP port; 0 takes a free one");
  flags.Add("metrics-port", &options->listen.metrics_port,
            "Serve every metric, /healthz and /readyz in plain HTTP; 0 takes a free port");
  flags.Add("otlp-endpoint", &options->otlp_endpoint,
            "Send each request's spans to this collector, as OTLP over HTTP");
  flags.Add("cors-origins", &options->access.cors_origins,
            "Comma-separated: the origins of web pages that may call, or * for all");
  flags.Add("tls-cert", &options->listen.tls.certificate,
            "Serve TLS with this PEM certificate chain");
  flags.Add("tls-key", &options->listen.tls.key, "The PEM key of --tls-cert");
  flags.Add("tls-client-ca", &options->listen.tls.authority,
            "Require clients' certificates, signed by an authority in this PEM file");
  flags.Add("max-connection-age", &options->listen.max_connection_age,
            "Ask gRPC clients to reconnect this often, so that they find new replicas");
  flags.Add("drain-timeout", &options->lifecycle.drain_timeout,
            "After SIGTERM, how long open requests may take to finish");
  AddReadyFdFlag(flags, &options->lifecycle.ready_fd);
  flags.Add("status-fd", &options->lifecycle.status_fd,
            "A socket on which `reprise serve` asks for signs of life and for metrics");
}

void AddFleetFlags(FlagSet& flags, SchedulerOptions* options) {
  flags.StartSection("Reaching workers");
  flags.Add("worker-addresses", &options->workers.addresses,
            "Comma-separated: host:port, or dns:///name:port for every address of a name");
  flags.Add("await-workers", &options->lifecycle.await_workers,
            "First report ready when this many workers can serve");
  flags.Add("resolve-interval", &options->workers.resolve_interval,
            "How often to look up dns:/// names");
  flags.Add("worker-timeout", &options->workers.timeout,
            "Move the requests of a worker that has been silent this long");
  flags.Add("worker-tls-ca", &options->workers.tls.authority,
            "Use TLS between scheduler and workers, trusting the authority in this PEM file");
  flags.Add("worker-tls-cert", &options->workers.tls.certificate,
            "The PEM certificate chain to show between scheduler and workers");
  flags.Add("worker-tls-key", &options->workers.tls.key, "The PEM key of --worker-tls-cert");
  flags.Add("worker-tls-name", &options->workers.tls_name,
            "The name in workers' certificates, if not the host in --worker-addresses");

  flags.StartSection("Routing");
  flags.Add("routing", &options->fleet.routing,
            "prefix (the longest, weighed against load), longest-prefix or round-robin");
  flags.Add("max-failovers", &options->replies.max_failovers,
            "How often one request may move off a worker that failed");
  flags.Add("warm-ahead", &options->replies.warm_ahead,
            "Prefill a chat's next prefix when it differs from the tokens generated");
  flags.Add("max-conversations", &options->fleet.max_conversations,
            "How many conversation records to keep");
}

void AddRequestFlags(FlagSet& flags, SchedulerOptions* options) {
  flags.StartSection("Tenants");
  flags.Add("tenants", &options->access.tenants_file,
            "A JSON file of tenants and the hashes of their keys, read again when it changes");
  flags.Add("private-adapters-file", &options->access.private_adapters_file,
            "Keep the names of private adapters here, and not beside the tenants file");
  flags.Add("allow-unauthenticated", &options->access.allow_unauthenticated,
            "Listen beyond loopback even though callers need no credentials");
  flags.Add("max-queued", &options->queue.max_requests, "How many requests of one tenant may wait");
  flags.Add("max-queued-mb", &options->queue.max_mb,
            "How many MiB of one tenant's requests may wait");
  flags.Add("queue-timeout", &options->replies.queue_timeout,
            "Refuse a request that no worker has admitted within this time");

  flags.StartSection("Requests");
  RequestLimits& limits = options->limits;
  flags.Add("max-request-bytes", &limits.max_request_bytes, "The largest request");
  flags.Add("max-json-depth", &limits.max_json_depth, "The deepest nesting of JSON in a request");
  flags.Add("max-template-steps", &limits.template_rendering.max_steps,
            "The most work that rendering one chat may take");
  flags.Add("max-template-bytes", &limits.template_rendering.max_output_bytes,
            "The most text that rendering one chat may make");
  flags.Add("max-messages", &limits.max_messages, "The most messages in a chat");
  flags.Add("max-stop-strings", &limits.max_stop_strings, "The most stop strings in a request");
  flags.Add("max-unread-bytes", &limits.max_unread_bytes,
            "End a reply whose client has fallen this far behind");
  flags.Add("stall-timeout", &limits.stall_timeout,
            "Close a call whose client has stopped sending or reading for this long");
  flags.Add("template-date", &options->prompts.template_date,
            "The date that chat templates see, as YYYY-MM-DD; by default today in UTC");
  flags.Add("reply-format", &options->prompts.reply_format,
            "How models write tool calls and reasoning; by default as their templates show");
  flags.Add("prompt-threads", &options->prompts.threads,
            "Threads that render and tokenize prompts; 0 suits the machine");
  flags.Add("prompt-memo-mb", &options->prompts.memo_mb,
            "MiB for remembering how the text of earlier turns was tokenized");
}

void AddCheckingFlags(FlagSet& flags, CheckingOptions* options) {
  flags.StartSection("Receipts and audits");
  flags.Add("receipts", &options->receipts,
            "Append every reply's receipt, which holds its prompt, to files in this folder");
  flags.Add("audit-rate", &options->audit_rate,
            "The share of replies to check again in the background, from 0 to 1");
}

Status CheckCount(std::string_view flag, int64_t value, int64_t least,
                  int64_t most = std::numeric_limits<int64_t>::max()) {
  if (value < least) return InvalidArgument("--{} is {}; the least is {}", flag, value, least);
  if (value > most) return InvalidArgument("--{} is {}; the most is {}", flag, value, most);
  return OkStatus();
}

Status CheckTime(std::string_view flag, absl::Duration value, absl::Duration least) {
  if (value >= least) return OkStatus();
  return InvalidArgument("--{} is {}; the least is {}", flag, absl::FormatDuration(value),
                         absl::FormatDuration(least));
}

}  // namespace

void AddSchedulerFlags(FlagSet& flags, SchedulerOptions* options) {
  AddListeningFlags(flags, options);
  AddFleetFlags(flags, options);
  AddRequestFlags(flags, options);
  AddCheckingFlags(flags, &options->checking);
}

Status CheckSchedulerOptions(const SchedulerOptions& options) {
  const RequestLimits& limits = options.limits;
  for (const Status& status : {
           CheckCount("grpc-port", options.listen.grpc_port, 0, UINT16_MAX),
           CheckCount("http-port", options.listen.http_port, 0, UINT16_MAX),
           CheckCount("metrics-port", options.listen.metrics_port.value_or(0), 0, UINT16_MAX),
           CheckCount("await-workers", options.lifecycle.await_workers, 0),
           CheckCount("max-failovers", options.replies.max_failovers, 0),
           CheckCount("max-conversations", options.fleet.max_conversations, 1),
           CheckCount("max-queued", options.queue.max_requests, 1),
           CheckCount("max-queued-mb", options.queue.max_mb, 1),
           CheckCount("max-request-bytes", limits.max_request_bytes, 1),
           CheckCount("max-json-depth", limits.max_json_depth, 1, 512),
           CheckCount("max-template-steps", limits.template_rendering.max_steps, 1),
           CheckCount("max-messages", limits.max_messages, 1),
           CheckCount("max-stop-strings", limits.max_stop_strings, 0),
           CheckCount("max-unread-bytes", limits.max_unread_bytes, 1024),
           CheckCount("prompt-threads", options.prompts.threads, 0, 1024),
           CheckCount("prompt-memo-mb", options.prompts.memo_mb, 0),
           CheckTime("max-connection-age", options.listen.max_connection_age, absl::Seconds(1)),
           CheckTime("drain-timeout", options.lifecycle.drain_timeout, absl::ZeroDuration()),
           CheckTime("resolve-interval", options.workers.resolve_interval, absl::Milliseconds(10)),
           // Twice the longest gap between a worker's messages.
           CheckTime("worker-timeout", options.workers.timeout, absl::Seconds(1)),
           CheckTime("queue-timeout", options.replies.queue_timeout, absl::Milliseconds(1)),
           CheckTime("stall-timeout", limits.stall_timeout, absl::Milliseconds(100)),
       }) {
    RETURN_IF_ERROR(status);
  }
  if (const double rate = options.checking.audit_rate; std::isnan(rate) || rate < 0 || rate > 1) {
    return InvalidArgument("--audit-rate is {}; it must be from 0 to 1", rate);
  }
  for (const std::string& origin : options.access.cors_origins) {
    RETURN_IF_ERROR(ReadCorsOrigin(origin).status());
  }
  if (const std::string& url = options.otlp_endpoint;
      !url.empty() && !url.starts_with("http://") && !url.starts_with("https://")) {
    return InvalidArgument("--otlp-endpoint must be a URL for OTLP over HTTP, as http://HOST:4318");
  }
  if (options.access.tenants_file.empty() && !options.access.allow_unauthenticated &&
      !IsLoopback(options.listen.host)) {
    return InvalidArgument(
        "--host {} would let anyone use the service: give --tenants, or --allow-unauthenticated",
        options.listen.host);
  }
  return OkStatus();
}

}  // namespace reprise
