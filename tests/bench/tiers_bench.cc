// Times the first token after a long history that lies in each tier, against the bus and the disk,
// and what moving chunks costs the replies that are being decoded. It takes a worker's flags:
//
//   tiers_bench --model DIR --random-weights --kv-dir EMPTY_FOLDER
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/flags/flag_set.h"
#include "tests/bench/raw_rates.h"
#include "worker/app/loaded_model.h"
#include "worker/engine/sizing.h"
#include "worker/verify/trial.h"

namespace reprise {
namespace {

constexpr int kStreamTokens = 128;  // Of each stream's reply. Its prompt is at most half as long.
constexpr int kRounds = 3;
constexpr std::string_view kFingerprint = "bench";

struct BenchOptions {
  int history = 32768;
  int streams = 64;
  bool disk_only = false;
};

// Of the last of some requests, in seconds from their arrival.
struct Timing {
  int cached_tokens = 0;
  double admitted = 0;  // When the history was in place.
  std::vector<double> tokens;
  std::array<int, kTiers> stored{};  // The chunks that entered each tier meanwhile.

  double MeanStep() const { return (tokens.back() - tokens.front()) / (tokens.size() - 1); }
  double LongestStep() const {
    double longest = 0;
    for (size_t i = 1; i < tokens.size(); ++i) {
      longest = std::max(longest, tokens[i] - tokens[i - 1]);
    }
    return longest;
  }
};

// Returns when the requests have ended, though the tiers may still be busy. The `latecomer` arrives
// with the last request's first token.
StatusOr<Timing> Time(Engine& engine, std::vector<Request> requests,
                      std::optional<Request> latecomer = std::nullopt) {
  Timing timing;
  const absl::Time start = absl::Now();
  const RequestId last = requests.size();
  RequestId submitted = 0;
  const auto submit = [&](Request request) {
    request.id = ++submitted;
    engine.Submit(std::move(request));
  };
  for (Request& request : requests) submit(std::move(request));
  for (RequestId ended = 0; ended < submitted;) {
    const Report report = engine.Turn();
    const double now = absl::ToDoubleSeconds(absl::Now() - start);
    for (const CacheChange& change : report.cache_changes) {
      timing.stored[static_cast<int>(change.tier)] += change.stored;
    }
    for (const Update& update : report.updates) {
      if (update.ending) RETURN_IF_ERROR(update.ending->status);
      ended += update.ending.has_value();
      if (update.id == last && !update.picks.empty()) timing.tokens.push_back(now);
      if (update.id < last || !update.cached_tokens) continue;
      timing.cached_tokens = *update.cached_tokens;
      timing.admitted = now;
    }
    if (latecomer && !timing.tokens.empty()) submit(*std::exchange(latecomer, std::nullopt));
  }
  return timing;
}

void Settle(Engine& engine) {
  while (!engine.idle()) engine.Turn();
}

template <typename T, typename Key = std::identity>
T Median(std::vector<T> values, Key key = {}) {
  std::ranges::sort(values, {}, key);
  return values[values.size() / 2];
}

int64_t BytesReadFromDisks() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock * int64_t{512};
}

class Bench {
 public:
  // `runner` has pages for a history and the streams.
  Bench(const LoadedModel& loaded, EngineOptions engine, Runner& runner, const ImageShape& image,
        const BenchOptions& options)
      : loaded_(loaded),
        engine_(std::move(engine)),
        runner_(runner),
        kind_{std::string(kFingerprint), engine_.grid.chunk_tokens, image},
        options_(options),
        chunks_(options.history / kind_.chunk_tokens) {}

  Status MeasureCopies() {
    ASSIGN_OR_RETURN(bus_, MeasureBus(*loaded_.backend));
    ASSIGN_OR_RETURN(std::vector<PageRegion> regions, runner_.PageRegions());
    ASSIGN_OR_RETURN(PageMover mover, PageMover::Make(std::move(regions)));
    ASSIGN_OR_RETURN(const CopyRates pages, MeasurePageCopies(mover, engine_.pages));
    PrintHead({"GB/s", "To the device", "To the host", "Each way, both at once"});
    for (const auto& [name, rates] : {std::pair("Plain copies", bus_), {"Pages", pages}}) {
      fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} |\n", name, rates.to_device / 1e9,
                 rates.to_host / 1e9, rates.each_way / 1e9);
    }
    return OkStatus();
  }

  static void BeginLoads() {
    PrintHead({"History", "Cached", "In place, ms", "First token, ms", "Loaded at"});
  }

  Status LoadFromHost() {
    ASSIGN_OR_RETURN(const auto engine, MakeEngine(chunks_ + 1, WithHost()));
    RETURN_IF_ERROR(Time(*engine, {Probe(9, options_.history / 8, 2, /*cached=*/false)}).status());
    RETURN_IF_ERROR(Print("Nowhere", Time(*engine, {History(0)})));
    RETURN_IF_ERROR(Print("On the device", Time(*engine, {History(0)})));
    RETURN_IF_ERROR(Print("Nowhere, and another goes to the host", Time(*engine, {History(1)})));
    RETURN_IF_ERROR(
        Print("On the host, and another goes there", Time(*engine, {History(0)}), bus_.each_way));
    engine->Purge({TagOf(History(0).tenant)}, [](const StatusOr<int>&) {});
    Settle(*engine);
    return Print("On the host, into free pages", Time(*engine, {History(1)}), bus_.to_device);
  }

  Status LoadFromDisk(const ChunkFolder& folder, const std::filesystem::path& path) {
    RETURN_IF_ERROR(StoreHistory(folder, History(2)));
    std::vector<Timing> loads;
    std::vector<double> disk_rates;
    int64_t bytes_read = 0;
    for (int round = 0; round < kRounds; ++round) {
      ASSIGN_OR_RETURN(const double few, MeasureDisk(path, 4));
      ASSIGN_OR_RETURN(const double many, MeasureDisk(path, 16));
      disk_rates.push_back(std::max(few, many));
      ASSIGN_OR_RETURN(const auto engine, MakeEngine(chunks_ + 1, WithDisk(folder)));
      bytes_read -= BytesReadFromDisks();
      ASSIGN_OR_RETURN(loads.emplace_back(), Time(*engine, {History(2)}));
      bytes_read += BytesReadFromDisks();
    }
    const double share = 100.0 * bytes_read / (kRounds * chunks_ * folder.FileOf({}).bytes);
    RETURN_IF_ERROR(Print(fmt::format("On disk, after a restart ({:.0f}% read from it)", share),
                          Median(loads, &Timing::admitted), Median(disk_rates)));
    if (options_.disk_only) return OkStatus();

    ASSIGN_OR_RETURN(const auto engine, MakeEngine(chunks_ + 1, WithDisk(folder)));
    RETURN_IF_ERROR(Time(*engine, {Probe(9, options_.history, 1, /*cached=*/false)}).status());
    RETURN_IF_ERROR(DropFromPageCache(path));
    return Print("On disk, once prefill has been timed", Time(*engine, {History(2)}));
  }

  // The pool is full of chunks that no other tier has, so each page that a stream takes evicts one.
  Status Decode(const ChunkFolder* folder) {
    PrintHead({fmt::format("{} streams", options_.streams), "Step, ms", "Slower by", "Longest, ms",
               "Chunks to the host", "To the disk", "Tokens loaded"});
    RETURN_IF_ERROR(DecodeWith("No lower tiers", std::nullopt));
    RETURN_IF_ERROR(DecodeWith("Host tier", WithHost()));
    if (folder != nullptr) RETURN_IF_ERROR(DecodeWith("Disk tier", WithDisk(*folder)));
    return DecodeWith("No lower tiers, again", std::nullopt);
  }

 private:
  TierOptions WithHost() const { return {.host_bytes = 2 * (chunks_ + 1) * kind_.image.bytes()}; }
  TierOptions WithDisk(const ChunkFolder& folder) const {
    return {.folder = &folder, .disk_bytes = 2 * chunks_ * folder.FileOf({}).bytes};
  }

  StatusOr<std::unique_ptr<Engine>> MakeEngine(int pages, std::optional<TierOptions> lower) {
    std::unique_ptr<LowerTiers> tiers;
    if (lower) {
      ASSIGN_OR_RETURN(std::vector<PageRegion> regions, runner_.PageRegions());
      ASSIGN_OR_RETURN(PageMover mover, PageMover::Make(std::move(regions)));
      ASSIGN_OR_RETURN(tiers, LowerTiers::Make(std::move(mover), *lower));
    }
    EngineOptions options = engine_;
    options.pages = pages;
    return std::make_unique<Engine>(runner_, loaded_.model->traits(), kind_.fingerprint, options,
                                    std::move(tiers));
  }

  Request Probe(int seed, int prompt_tokens, int reply_tokens, bool cached = true) const {
    Request request = MakeProbe(seed, prompt_tokens, reply_tokens,
                                loaded_.model->traits().vocabulary, ProbeSampling::kGreedy);
    request.tenant = std::to_string(seed);
    request.bypass_cache = !cached;
    return request;
  }
  Request History(int seed) const { return Probe(seed, chunks_ * kind_.chunk_tokens + 1, 1); }
  // Their lengths differ, so that they take new pages at different steps.
  std::vector<Request> Streams() {
    std::vector<Request> requests(options_.streams);
    for (int i = 0; i < options_.streams; ++i) {
      requests[i] = Probe(next_seed_++, 1 + i % (kStreamTokens / 2), kStreamTokens);
    }
    return requests;
  }

  // Small random numbers stand for its KV, so that no prefill is needed.
  Status StoreHistory(const ChunkFolder& folder, const Request& history) const {
    struct alignas(PageMover::kImageAlignment) Block {
      std::array<uint64_t, PageMover::kImageAlignment / 8> words;
    };
    std::vector<Block> blocks(kind_.image.bytes() / sizeof(Block));
    uint64_t state = 0;
    for (Block& block : std::span(blocks).subspan(1)) {  // The first has the token ids.
      for (uint64_t& word : block.words) word = Mix64(++state) & 0xbbffbbffbbffbbff;
    }
    const ChunkKey root = RootKey(kind_.fingerprint, kind_.chunk_tokens, history.tenant, "");
    for (const ChunkKey& key : ChunkKeys(root, history.prompt, kind_.chunk_tokens)) {
      RETURN_IF_ERROR(folder.Write({key, TagOf(history.tenant), absl::Now()},
                                   std::as_bytes(std::span(blocks))));
    }
    return OkStatus();
  }

  Status DecodeWith(std::string_view name, std::optional<TierOptions> lower) {
    ASSIGN_OR_RETURN(const auto engine, MakeEngine(engine_.pages, lower));
    const int filler_tokens = (engine_.pages - chunks_) * kind_.chunk_tokens;
    RETURN_IF_ERROR(Time(*engine, {History(0)}).status());
    RETURN_IF_ERROR(
        Time(*engine, {Probe(1, std::min(filler_tokens, options_.history), 1)}).status());
    std::vector<Timing> rounds(kRounds);
    for (Timing& round : rounds) {
      ASSIGN_OR_RETURN(round, Time(*engine, Streams()));
    }
    const Timing usual = Median(rounds, &Timing::MeanStep);
    if (plain_step_ == 0) plain_step_ = usual.MeanStep();
    PrintSteps(name, usual);
    if (!lower || lower->host_bytes == 0) return OkStatus();
    ASSIGN_OR_RETURN(const Timing loading, Time(*engine, Streams(), History(0)));
    PrintSteps("Host tier, while a history returns", loading);
    return OkStatus();
  }

  static void PrintHead(const std::vector<std::string>& names) {
    std::string head = "\n|";
    std::string rule = "|";
    for (const std::string& name : names) {
      head += " " + name + " |";
      rule += "---|";
    }
    fmt::print("{}\n{}\n", head, rule);
  }

  Status Print(std::string_view where, const StatusOr<Timing>& timing, double limit = 0) const {
    RETURN_IF_ERROR(timing.status());
    const int chunks = timing->cached_tokens / kind_.chunk_tokens;
    const double rate = chunks * kind_.image.bytes() / timing->admitted;
    fmt::print("| {} | {} | {:.1f} | {:.1f} | {} |\n", where, timing->cached_tokens,
               1e3 * timing->admitted, 1e3 * timing->tokens.front(),
               limit == 0 ? ""
                          : fmt::format("{:.2f} of {:.2f} GB/s ({:.0f}%)", rate / 1e9, limit / 1e9,
                                        100 * rate / limit));
    return OkStatus();
  }

  void PrintSteps(std::string_view name, const Timing& timing) const {
    fmt::print("| {} | {:.3f} | {:+.1f}% | {:.1f} | {} | {} | {} |\n", name,
               1e3 * timing.MeanStep(), 100 * (timing.MeanStep() / plain_step_ - 1),
               1e3 * timing.LongestStep(), timing.stored[static_cast<int>(Tier::kHost)],
               timing.stored[static_cast<int>(Tier::kDisk)], timing.cached_tokens);
  }

  const LoadedModel& loaded_;
  const EngineOptions engine_;
  Runner& runner_;
  const ChunkKind kind_;
  const BenchOptions options_;
  const int chunks_;  // Of a history.
  CopyRates bus_;
  double plain_step_ = 0;
  int next_seed_ = 10;
};

StatusOr<EngineOptions> SizeBench(SizingOptions worker, const LoadedModel& loaded,
                                  const BenchOptions& options) {
  const int stream_tokens = kStreamTokens * 3 / 2 + worker.chunk_tokens;
  worker.draft = "off";
  worker.slots = options.streams + 1;
  worker.max_context = options.history + worker.chunk_tokens;
  worker.kv_cache_tokens = *worker.max_context + options.streams * stream_tokens;
  DeviceFacts device{.is_gpu = loaded.on_gpu, .asynchronous = loaded.backend->asynchronous()};
  ASSIGN_OR_RETURN(device.free_bytes, loaded.backend->FreeBytes());
  return SizeEngine(worker, *loaded.model, device);
}

Status Run(const WorkerOptions& worker, const BenchOptions& options) {
  RETURN_IF_ERROR(Validate(worker));
  if (options.history < 4 * kStreamTokens || options.history % worker.sizing.chunk_tokens != 0) {
    return InvalidArgument("--history is {}, and must be whole chunks of at least {} tokens in all",
                           options.history, 4 * kStreamTokens);
  }
  if (options.streams < 1) return InvalidArgument("--streams is {}", options.streams);
  ASSIGN_OR_RETURN(const LoadedModel loaded, LoadedModel::Load(worker));
  ASSIGN_OR_RETURN(const EngineOptions engine, SizeBench(worker.sizing, loaded, options));
  ASSIGN_OR_RETURN(const auto runner, loaded.model->MakeRunner(engine.runner_limits()));
  ASSIGN_OR_RETURN(std::vector<PageRegion> regions, runner->PageRegions());
  ASSIGN_OR_RETURN(const PageMover mover, PageMover::Make(std::move(regions)));

  std::unique_ptr<ChunkFolder> folder;
  if (!worker.store.kv_dir.empty()) {
    const ChunkKind kind{std::string(kFingerprint), worker.sizing.chunk_tokens, mover.image()};
    ASSIGN_OR_RETURN(folder, ChunkFolder::Open(worker.store.kv_dir, kind));
    if (!std::filesystem::is_empty(worker.store.kv_dir))
      return InvalidArgument("--kv-dir must be empty");
  }
  const absl::Cleanup tidy = [&] {
    if (folder == nullptr) return;
    const std::vector<ChunkFile> files = folder->List().value_or(std::vector<ChunkFile>());
    for (const ChunkFile& file : files) folder->Remove(file).IgnoreError();
  };

  fmt::print("{}, {} tokens in chunks of {} bytes\n", loaded.backend->description(),
             options.history, mover.image_bytes());
  Bench bench(loaded, engine, *runner, mover.image(), options);
  if (!options.disk_only) RETURN_IF_ERROR(bench.MeasureCopies());
  Bench::BeginLoads();
  if (!options.disk_only) RETURN_IF_ERROR(bench.LoadFromHost());
  Status status = folder ? bench.LoadFromDisk(*folder, worker.store.kv_dir) : OkStatus();
  if (!options.disk_only) status.Update(bench.Decode(folder.get()));
  return status;
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::WorkerOptions worker;
  reprise::BenchOptions options;
  reprise::FlagSet flags("tiers_bench", "Times the tiers of the KV cache.");
  flags.Add("history", &options.history, "Its tokens");
  flags.Add("streams", &options.streams, "Replies that are decoded at once");
  flags.Add("disk-only", &options.disk_only,
            "Time just the load from disk, which needs no prefill");
  reprise::AddWorkerFlags(flags, &worker);
  flags.ParseOrExit(argc, argv);
  const reprise::Status status = reprise::Run(worker, options);
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
