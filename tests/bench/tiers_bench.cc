// Times the first token after a long history that lies in each tier, against the bus and the disk,
// and what offloading costs the replies that are being decoded. It takes a worker's flags:
//
//   tiers_bench --model DIR --random-weights --kv-dir EMPTY_FOLDER
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "absl/time/clock.h"
#include "common/flags/flag_set.h"
#include "worker/loaded_model.h"
#include "worker/sizing.h"
#include "worker/verify/trial.h"

namespace reprise {
namespace {

constexpr int kStreams = 64;
constexpr int kStreamTokens = 128;  // Of each stream's reply. Its prompt is shorter.

double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

struct Timing {
  int cached_tokens = 0;
  double admitted = 0;  // When the history was in place.
  double first_token = 0;
  double step = 0;  // Between the first token and the last.
};

// Of the last of the requests.
StatusOr<Timing> Time(Engine& engine, std::vector<Request> requests) {
  Timing timing;
  const absl::Time start = absl::Now();
  const int steps = std::max(requests.back().max_tokens - 1, 1);
  RequestId last = 0;
  for (Request& request : requests) {
    request.id = ++last;
    engine.Submit(std::move(request));
  }
  while (!engine.idle()) {
    for (const Update& update : engine.Turn().updates) {
      if (update.ending) RETURN_IF_ERROR(update.ending->status);
      if (update.id != last) continue;
      const double now = SecondsSince(start);
      if (update.cached_tokens) timing = {.cached_tokens = *update.cached_tokens, .admitted = now};
      if (update.picks.empty()) continue;
      if (timing.first_token == 0) timing.first_token = now;
      timing.step = (now - timing.first_token) / steps;
    }
  }
  return timing;
}

// Bytes a second, in one plain copy.
StatusOr<double> MeasureBus(Backend& backend) {
  constexpr int64_t kBytes = 256 << 20;
  ASSIGN_OR_RETURN(const Buffer host, backend.AllocatePinned(kBytes));
  ASSIGN_OR_RETURN(const Buffer device, backend.Allocate(kBytes));
  std::fill_n(host.get(), kBytes, std::byte{1});
  double best = 0;
  for (int round = 0; round < 4; ++round) {
    const absl::Time start = absl::Now();
    RETURN_IF_ERROR(backend.CopyToDevice({host.get(), kBytes}, device.get()));
    best = std::max(best, kBytes / SecondsSince(start));
  }
  return best;
}

// Bytes a second, reading the folder's files on four threads, past the page cache.
StatusOr<double> MeasureDisk(const std::filesystem::path& folder) {
  struct alignas(4096) Block {
    std::array<char, 8 << 20> bytes;
  };
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> total = 0;
  const absl::Time start = absl::Now();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const auto block = std::make_unique<Block>();
      for (size_t i = next++; i < files.size(); i = next++) {
        const int file = open(files[i].c_str(), O_RDONLY | O_DIRECT);
        for (ssize_t got = 0; (got = read(file, block.get(), sizeof(Block))) > 0;) total += got;
        close(file);
      }
    });
  }
  threads.clear();
  if (total == 0) return FailedPrecondition("{} does not allow direct reads", folder.string());
  return total / SecondsSince(start);
}

class Bench {
 public:
  Bench(const LoadedModel& loaded, const EngineOptions& options, Runner& runner, int history)
      : loaded_(loaded), options_(options), runner_(runner), history_(history) {}

  Status RunHost() {
    ASSIGN_OR_RETURN(const double bus, MeasureBus(*loaded_.backend));
    ASSIGN_OR_RETURN(const auto engine, MakeEngine({.host_bytes = 2 * HistoryBytes()}));
    ASSIGN_OR_RETURN(const Timing cold, Time(*engine, {History(0)}));
    ASSIGN_OR_RETURN(const Timing device, Time(*engine, {History(0)}));
    ASSIGN_OR_RETURN(const Timing evicting, Time(*engine, {History(1)}));
    ASSIGN_OR_RETURN(const Timing host, Time(*engine, {History(0)}));
    Print("Nowhere", cold);
    Print("Nowhere, and another goes to the host", evicting);
    Print("On the device", device);
    Print("On the host, and another goes there", host, bus);
    ASSIGN_OR_RETURN(offloading_, Time(*engine, Streams()));
    ASSIGN_OR_RETURN(const auto plain, MakeEngine({}));
    ASSIGN_OR_RETURN(plain_, Time(*plain, Streams()));
    return OkStatus();
  }

  Status RunDisk(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(const PageMover mover, PageMover::Make(runner_));
    ASSIGN_OR_RETURN(
        const auto folder,
        ChunkFolder::Open(path, {"bench", options_.grid.chunk_tokens, mover.image_bytes()}));
    if (!std::filesystem::is_empty(path)) return InvalidArgument("--kv-dir must be empty");
    Timing timing;
    for (int life = 0; life < 2; ++life) {
      ASSIGN_OR_RETURN(const auto engine,
                       MakeEngine({.folder = folder.get(), .disk_bytes = 2 * HistoryBytes()}));
      ASSIGN_OR_RETURN(timing, Time(*engine, {History(0)}));
    }
    const StatusOr<double> disk = MeasureDisk(path);
    ASSIGN_OR_RETURN(const std::vector<ChunkFile> files, folder->List());
    for (const ChunkFile& file : files) RETURN_IF_ERROR(folder->Remove(file));
    if (disk.ok()) Print("On disk, after a restart", timing, *disk);
    return disk.status();
  }

  void PrintDecoding() const {
    fmt::print(
        "\nA step of {} streams: {:.3f} ms, and {:.3f} ms while their pages' chunks go to "
        "the host ({:+.1f}%)\n",
        kStreams, 1e3 * plain_.step, 1e3 * offloading_.step,
        100 * (offloading_.step / plain_.step - 1));
  }

 private:
  int64_t BytesOf(int tokens) const {
    const int chunk_tokens = options_.grid.chunk_tokens;
    return tokens / chunk_tokens * loaded_.model->PageBytes(chunk_tokens) * loaded_.ranks;
  }
  int64_t HistoryBytes() const { return BytesOf(history_) * 65 / 64; }  // Images are padded.

  Request Probe(int seed, int prompt_tokens, int reply_tokens) const {
    return MakeProbe(seed, prompt_tokens, reply_tokens, loaded_.model->traits().vocabulary,
                     ProbeSampling::kGreedy);
  }
  Request History(int seed) const { return Probe(seed, history_ + 32, 1); }
  // Their lengths differ, so that they take new pages at different steps.
  std::vector<Request> Streams() const {
    std::vector<Request> requests(kStreams);
    for (int i = 0; i < kStreams; ++i) requests[i] = Probe(10 + i, 1 + i, kStreamTokens);
    return requests;
  }

  StatusOr<std::unique_ptr<Engine>> MakeEngine(const TierOptions& tier_options) {
    ASSIGN_OR_RETURN(PageMover mover, PageMover::Make(runner_));
    ASSIGN_OR_RETURN(auto tiers, LowerTiers::Make(std::move(mover), tier_options));
    return std::make_unique<Engine>(runner_, loaded_.model->traits(), "bench", options_,
                                    std::move(tiers));
  }

  void Print(std::string_view where, const Timing& timing, double limit = 0) const {
    const double rate = BytesOf(timing.cached_tokens) / timing.admitted;
    fmt::print("| {} | {} | {:.1f} | {} |\n", where, timing.cached_tokens, 1e3 * timing.first_token,
               limit == 0 ? ""
                          : fmt::format("{:.1f} of {:.1f} GB/s ({:.0f}%)", rate / 1e9, limit / 1e9,
                                        100 * rate / limit));
  }

  const LoadedModel& loaded_;
  const EngineOptions options_;
  Runner& runner_;
  const int history_;
  Timing plain_;
  Timing offloading_;
};

Status Run(WorkerOptions options, int history) {
  options.draft = "off";
  options.slots = kStreams;
  options.kv_cache_tokens = history + options.chunk_tokens;
  RETURN_IF_ERROR(Validate(options));
  ASSIGN_OR_RETURN(const LoadedModel loaded, LoadedModel::Load(options));
  DeviceFacts device{.is_gpu = loaded.on_gpu, .asynchronous = loaded.backend->asynchronous()};
  ASSIGN_OR_RETURN(device.free_bytes, loaded.backend->FreeBytes());
  ASSIGN_OR_RETURN(const EngineOptions engine, SizeEngine(options, *loaded.model, device));
  ASSIGN_OR_RETURN(const auto runner, loaded.model->MakeRunner(engine.runner_limits()));

  fmt::print(
      "{}, {} tokens\n\n| History | Cached | First token, ms | Loaded at |\n|---|---|---|---|\n",
      loaded.backend->description(), history);
  Bench bench(loaded, engine, *runner, history);
  RETURN_IF_ERROR(bench.RunHost());
  Status disk = options.kv_dir.empty() ? OkStatus() : bench.RunDisk(options.kv_dir);
  bench.PrintDecoding();
  return disk;
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::WorkerOptions options;
  int history = 32768;
  reprise::FlagSet flags("tiers_bench", "Times the tiers of the KV cache.");
  flags.Add("history", &history, "Its tokens");
  reprise::AddWorkerFlags(flags, &options);
  flags.ParseOrExit(argc, argv);
  const reprise::Status status = reprise::Run(options, history);
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
