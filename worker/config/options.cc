#include "worker/config/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <limits>

#include "absl/strings/ascii.h"
#include "common/flags/flag_set.h"
#include "common/flags/ready_report.h"
#include "kernels/contract/weight.h"

namespace reprise {
namespace {

Status CheckBetween(std::string_view flag, std::optional<int64_t> value, int64_t least,
                    int64_t most = std::numeric_limits<int32_t>::max()) {
  if (!value || (*value >= least && *value <= most)) return OkStatus();
  return InvalidArgument("--{} is {}, and must be from {} to {}", flag, *value, least, most);
}

Status CheckGibibytes(std::string_view flag, double value) {
  constexpr double kMost = 1 << 30;
  if (value >= 0 && value <= kMost) return OkStatus();
  return InvalidArgument("--{} is {}, and must be from 0 to {}", flag, value, kMost);
}

Status CheckPowerOfTwo(std::string_view flag, int value, int least, int most) {
  if (value >= least && value <= most && std::has_single_bit<unsigned>(value)) return OkStatus();
  return InvalidArgument("--{} is {}, and must be a power of two from {} to {}", flag, value, least,
                         most);
}

Status CheckOneOf(std::string_view flag, std::string_view value,
                  std::initializer_list<std::string_view> choices) {
  if (std::ranges::find(choices, value) != choices.end()) return OkStatus();
  return InvalidArgument("--{} is \"{}\", and must be one of {}", flag, value,
                         fmt::join(choices, ", "));
}

}  // namespace

void AddWorkerFlags(FlagSet& flags, WorkerOptions* options) {
  flags.StartSection("Model");
  flags.Add("model", &options->model.source,
            "A checkpoint's folder, or its name on the Hugging Face hub");
  flags.AddText("model-name", &options->model.served_name,
                "The name that clients ask for (default: the hub name, or the folder's)");
  flags.Add("model-aliases", &options->model.aliases,
            "Comma-separated: further names that clients may ask for");
  flags.Add("chat-template", &options->model.chat_template,
            "A Jinja template in place of the model's; it changes the fingerprint");
  flags.Add("random-weights", &options->model.random_weights,
            "Make seeded weights from config.json, for benchmarks");
  flags.Add("device", &options->placement.device, "auto, cpu or cuda");
  flags.Add("slices", &options->model.slices,
            "Fixed parts of each long sum; they change the fingerprint");
  flags.Add("kv-dtype", &options->model.kv_dtype,
            "bf16, or fp8 to cache twice the tokens; it changes the fingerprint");
  flags.Add("activations", &options->model.activations,
            "bf16, or fp8 for products with FP8 weights; it changes the fingerprint");
  flags.Add("threads", &options->placement.threads, "CPU threads of a worker; 0 takes every core");

  flags.StartSection("LoRA adapters");
  flags.Add("adapters", &options->adapters.given,
            "NAME=DIR,...: PEFT folders or hub names, which requests choose by their model");
  flags.Add("adapter-root", &options->adapters.root,
            "The folder from under which an admin may load adapters while the service runs");
  flags.Add("adapter-memory-gb", &options->adapters.memory_gb,
            "GiB of each device for adapters in use (default: up to a sixteenth of what is free)");

  flags.StartSection("Tensor parallelism");
  flags.Add("tp", &options->placement.tp,
            "Ranks of a worker, dividing --slices (default: as many as it has GPUs, or 1)");
  flags.Add("rank-timeout", &options->placement.rank_timeout,
            "A rank that is silent this long, or a step that takes this long, fails the worker");
  flags.Add("share-gpu", &options->placement.share_gpu, "Put every rank on one GPU, for tests");

  flags.StartSection("Batching");
  flags.Add(
      "max-context", &options->sizing.max_context,
      "The longest prompt and reply together (default: the model's, or what the cache holds)");
  flags.Add("slots", &options->sizing.slots,
            "Sequences running at once (default: 256 on CUDA, 32 on CPU)");
  flags.Add("step-tokens", &options->sizing.step_tokens,
            "Rows in a step while nothing decodes (default: 4224 or 8448 on CUDA, 256 on CPU)");
  flags.Add("mixed-step-tokens", &options->sizing.mixed_step_tokens,
            "Rows in a step while something decodes (default: 1024 on CUDA, 128 on CPU)");
  flags.Add("max-waiting", &options->sizing.max_waiting,
            "Requests that a worker queues beyond its slots");
  flags.Add("draft", &options->sizing.draft, "Drafted decoding: off, ngram, mtp or auto");
  flags.Add("draft-model", &options->sizing.draft_model,
            "An EAGLE-3 or DFlash drafter for the model: a folder, or a name on the hub");
  flags.Add("draft-tokens", &options->sizing.draft_tokens,
            "The most drafts for a sequence in one step");

  flags.StartSection("Cache");
  flags.Add("kv-cache-tokens", &options->sizing.kv_cache_tokens,
            "A worker's KV on the device (default: what fits on CUDA, about 1 GiB on CPU)");
  flags.Add("memory-fraction", &options->sizing.memory_fraction,
            "The share of the device's free memory that a worker counts on, for that default");
  flags.Add("prefix-cache", &options->sizing.prefix_cache, "Reuse the KV of earlier requests");
  flags.Add("chunk-tokens", &options->sizing.chunk_tokens,
            "The unit of paging and reuse: a power of two from 16 to 1024");
  flags.Add("keep-min", &options->sizing.keep_min,
            "A shorter match is not reused (default: one chunk)");
  flags.Add("reuse-replies", &options->sizing.reuse_replies,
            "Also cache the rows that decoding wrote");
  flags.Add("max-records", &options->store.max_records, "Conversation records that a worker keeps");
  flags.Add("kv-host-gb", &options->store.kv_host_gb,
            "GiB of host memory for a worker's evicted chunks");
  flags.Add("kv-dir", &options->store.kv_dir,
            "Keep chunks and records in this folder, across restarts");
  flags.Add("kv-disk-gb", &options->store.kv_disk_gb,
            "GiB that a worker's chunks may take in --kv-dir");
  flags.Add("kv-transfer", &options->store.kv_transfer,
            "Fetch chunks from other workers, and give them ours");
  flags.Add("kv-ttl", &options->store.kv_ttl,
            "Drop chunks and records that are unused for this long");

  flags.StartSection("Diagnosis");
  flags.Add("kv-dump", &options->diagnosis.kv_dump,
            "Write each request's tokens, KV row hashes and provenance to this folder (slow)");
  flags.Add("profile", &options->diagnosis.profile,
            "Time each operation, and log the table at exit");
}

void AddRankProcessFlags(FlagSet& flags, PlacementOptions* options) {
  flags.StartSection("Ranks as processes");
  flags.Add("leader", &options->leader, "HOST:PORT, where rank 0 listens for the others");
  flags.Add("rank", &options->rank, "This process's rank; 0 is the one that schedulers dial");
}

void AddWorkerListenFlags(FlagSet& flags, WorkerListenOptions* options) {
  flags.StartSection("Listening");
  flags.Add("host", &options->host, "The address to listen on");
  flags.Add("grpc-port", &options->grpc_port, "0 takes a free one");
  flags.Add("metrics-port", &options->metrics_port,
            "Serve /metrics, /healthz and /readyz in plain HTTP; 0 takes a free port");
  flags.Add("worker-tls-cert", &options->tls.certificate,
            "This worker's certificate chain, in PEM");
  flags.Add("worker-tls-key", &options->tls.key, "Its private key, in PEM");
  flags.Add("worker-tls-ca", &options->tls.authority,
            "Require schedulers and ranks to show a certificate that this authority signed");
  flags.Add("allow-unauthenticated", &options->allow_unauthenticated,
            "Listen beyond loopback without --worker-tls-ca");
  flags.Add("max-unread-bytes", &options->max_unread_bytes,
            "A reply whose reader falls this far behind is cut off");
  flags.Add("drain-timeout", &options->drain_timeout,
            "How long replies may go on after SIGTERM, before they are sent elsewhere");
  AddReadyFdFlag(flags, &options->ready_fd);
  flags.Add("status-fd", &options->status_fd,
            "A socket on which `reprise serve` asks for signs of life and for metrics");
}

StatusOr<std::map<std::string, std::string>> ParseAdapters(const AdapterOptions& options) {
  std::map<std::string, std::string> sources;
  for (const std::string& entry : options.given) {
    const size_t sign = entry.find('=');
    if (sign == std::string::npos || sign + 1 == entry.size()) {
      return InvalidArgument("--adapters has \"{}\", and each must be NAME=DIR", entry);
    }
    const std::string name = entry.substr(0, sign);
    RETURN_IF_ERROR(WithContext(CheckAdapterName(name, {}, {}), "--adapters"));
    if (!sources.emplace(name, entry.substr(sign + 1)).second) {
      return InvalidArgument("--adapters has the name \"{}\" twice", name);
    }
  }
  return sources;
}

Status CheckAdapterName(std::string_view name, std::string_view model,
                        std::span<const std::string> aliases) {
  constexpr size_t kMostBytes = 256;  // Of a request's `model`.
  if (name.empty() || name.size() > kMostBytes || !std::ranges::all_of(name, absl::ascii_isgraph)) {
    return InvalidArgument(
        "an adapter's name is \"{:.256}\", and must be 1 to {} ASCII characters, with no space",
        name, kMostBytes);
  }
  if (name == model || std::ranges::count(aliases, name) > 0) {
    return InvalidArgument("an adapter's name is \"{}\", which is the model's", name);
  }
  return OkStatus();
}

Status Validate(const WorkerOptions& options) {
  if (options.model.source.empty()) return InvalidArgument("--model is required");
  for (const std::string& alias : options.model.aliases) {
    if (alias.empty() || alias.starts_with(' ') || alias.ends_with(' ')) {
      return InvalidArgument(
          "--model-aliases has \"{}\": put one comma between names, and no space", alias);
    }
  }
  if (!(options.sizing.memory_fraction > 0 && options.sizing.memory_fraction <= 1)) {
    return InvalidArgument("--memory-fraction is {}, and must be above 0 and at most 1",
                           options.sizing.memory_fraction);
  }
  if (options.store.kv_ttl < absl::Seconds(1)) {
    return InvalidArgument("--kv-ttl is {}, and must be at least 1s",
                           absl::FormatDuration(options.store.kv_ttl));
  }
  if (!options.sizing.prefix_cache && !options.store.kv_dir.empty()) {
    return InvalidArgument(
        "--kv-dir needs --prefix-cache, without which a purge would not reach it");
  }
  Status status = CheckOneOf("device", options.placement.device, {"auto", "cpu", "cuda"});
  status.Update(CheckOneOf("draft", options.sizing.draft, {"off", "ngram", "mtp", "auto"}));
  if (!options.sizing.draft_model.empty() && options.sizing.draft != "auto") {
    status.Update(InvalidArgument("--draft is {}, and must be auto with --draft-model",
                                  options.sizing.draft));
  }
  status.Update(CheckOneOf("activations", options.model.activations, {"bf16", "fp8"}));
  status.Update(CheckOneOf("kv-dtype", options.model.kv_dtype, {"bf16", "fp8"}));
  status.Update(CheckPowerOfTwo("slices", options.model.slices, 1, kMaxSlices));
  if (options.placement.tp &&
      (*options.placement.tp < 1 || options.model.slices % *options.placement.tp != 0)) {
    status.Update(InvalidArgument("--tp is {}, and must divide --slices, which is {}",
                                  *options.placement.tp, options.model.slices));
  }
  if (options.placement.rank_timeout < absl::Seconds(1) ||
      options.placement.rank_timeout > absl::Hours(24)) {
    status.Update(InvalidArgument("--rank-timeout is {}, and must be from 1s to 24h",
                                  absl::FormatDuration(options.placement.rank_timeout)));
  }
  status.Update(CheckPowerOfTwo("chunk-tokens", options.sizing.chunk_tokens, 16, 1024));
  status.Update(CheckBetween("threads", options.placement.threads, 0, 4096));
  status.Update(CheckBetween("max-context", options.sizing.max_context, 2));
  status.Update(CheckBetween("slots", options.sizing.slots, 1, 4096));
  status.Update(CheckBetween("step-tokens", options.sizing.step_tokens, 1, 65536));
  status.Update(CheckBetween("mixed-step-tokens", options.sizing.mixed_step_tokens, 1, 65536));
  status.Update(CheckBetween("max-waiting", options.sizing.max_waiting, 0));
  status.Update(CheckBetween("draft-tokens", options.sizing.draft_tokens, 1, 64));
  status.Update(
      CheckBetween("kv-cache-tokens", options.sizing.kv_cache_tokens, options.sizing.chunk_tokens));
  status.Update(CheckBetween("keep-min", options.sizing.keep_min, 0));
  status.Update(CheckBetween("max-records", options.store.max_records, 1));
  status.Update(CheckGibibytes("kv-host-gb", options.store.kv_host_gb));
  status.Update(CheckGibibytes("kv-disk-gb", options.store.kv_disk_gb));
  status.Update(ParseAdapters(options.adapters).status());
  status.Update(CheckGibibytes("adapter-memory-gb", options.adapters.memory_gb.value_or(0)));
  return status;
}

Status Validate(const WorkerListenOptions& options) {
  RETURN_IF_ERROR(CheckBetween("grpc-port", options.grpc_port, 0, 65535));
  RETURN_IF_ERROR(CheckBetween("metrics-port", options.metrics_port, 0, 65535));
  RETURN_IF_ERROR(CheckBetween("max-unread-bytes", options.max_unread_bytes, 1 << 16));
  if (IsLoopback(options.host) || !options.tls.authority.empty() || options.allow_unauthenticated) {
    return OkStatus();
  }
  return InvalidArgument(
      "--host is {}, and a worker trusts whoever reaches it: give --worker-tls-ca, or "
      "--allow-unauthenticated on a private network",
      options.host);
}

Status ValidateRankProcess(const PlacementOptions& options, const WorkerListenOptions& listen) {
  if (options.leader.empty()) {
    return options.rank == 0 ? OkStatus() : InvalidArgument("--rank needs --leader");
  }
  if (options.tp.value_or(1) < 2) return InvalidArgument("--leader needs a --tp of 2 or more");
  RETURN_IF_ERROR(CheckBetween("rank", options.rank, 0, *options.tp - 1));
  const StatusOr<HostPort> leader = HostPort::Parse(options.leader);
  RETURN_IF_ERROR(WithContext(leader.status(), "--leader"));
  if (IsLoopback(leader->host) || !listen.tls.authority.empty() || listen.allow_unauthenticated) {
    return OkStatus();
  }
  return InvalidArgument(
      "--leader is {}, and ranks beyond loopback cannot tell who reaches them: give "
      "--worker-tls-ca, or --allow-unauthenticated on a private network",
      options.leader);
}

}  // namespace reprise
