// Times the loading of a checkpoint's weights, beside what the disk and the bus can do.
#include <sys/resource.h>

#include <filesystem>
#include <memory>
#include <string>

#include "absl/time/clock.h"
#include "common/flags/flag_set.h"
#include "tests/bench/raw_rates.h"
#include "worker/app/backends.h"
#include "worker/model/load_model.h"
#include "worker/plan/tally_backend.h"

namespace reprise {
namespace {

constexpr std::string_view kNoDevice = "none";

struct Options {
  std::filesystem::path model;
  std::string device = "auto";
  int tp = 1;
  int rounds = 3;
  bool no_disk = false;
};

// Loading needs only a rank's place in its group.
class LoneRank final : public Communicator {
 public:
  explicit LoneRank(int ranks) : Communicator(0, ranks) {}
  void Run(const Transfer&) override {}
};

void PrintRate(std::string_view what, double bytes_a_second) {
  fmt::print("{:<32}{:>7.2f} GB/s\n", what, bytes_a_second / 1e9);
}

// What the process has spent.
struct Cost {
  double seconds = 0;
  double core_seconds = 0;
  double disk_bytes = 0;

  static Cost SoFar() {
    constexpr double kBlockBytes = 512;
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    const absl::Duration busy =
        absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime);
    return {absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()), absl::ToDoubleSeconds(busy),
            kBlockBytes * static_cast<double>(usage.ru_inblock)};
  }
  Cost operator-(const Cost& earlier) const {
    return {seconds - earlier.seconds, core_seconds - earlier.core_seconds,
            disk_bytes - earlier.disk_bytes};
  }
};

class LoadTimer {
 public:
  LoadTimer(Backend& backend, const Checkpoint& checkpoint, const Options& options)
      : backend_(backend), checkpoint_(checkpoint), options_(options), rank_(options.tp) {}

  // The part of loading that runs on one thread.
  Status TimeLayingOut() {
    const Cost before = Cost::SoFar();
    ASSIGN_OR_RETURN(const auto model, LayOutShard(backend_, checkpoint_, kDefaultSlices, &rank_));
    RETURN_IF_ERROR(AwaitDevice());
    fmt::print("{:<32}{:>7.3f} s\n", "allocating, and small tensors",
               (Cost::SoFar() - before).seconds);
    return OkStatus();
  }

  Status TimeLoading(std::string_view what, double bytes) {
    const Cost before = Cost::SoFar();
    ASSIGN_OR_RETURN(const auto model, LoadShard(backend_, checkpoint_, kDefaultSlices, rank_));
    RETURN_IF_ERROR(AwaitDevice());
    const Cost cost = Cost::SoFar() - before;
    fmt::print("{:<32}{:>7.2f} GB/s  {:.3f} s, {:.2f} GB/s a busy core, {:.2f} GB from the disk\n",
               what, bytes / 1e9 / cost.seconds, cost.seconds, bytes / 1e9 / cost.core_seconds,
               cost.disk_bytes / 1e9);
    return OkStatus();
  }

 private:
  // A blocking copy waits for the last of the weights.
  Status AwaitDevice() {
    if (options_.device == kNoDevice) return OkStatus();
    ASSIGN_OR_RETURN(const Buffer marker, backend_.Allocate(1));
    std::byte byte{};
    return backend_.CopyToHost(marker.get(), {&byte, 1});
  }

  Backend& backend_;
  const Checkpoint& checkpoint_;
  const Options& options_;
  LoneRank rank_;
};

// Counts the bytes that the first of `ranks` holds.
StatusOr<double> BytesOfRank(const Checkpoint& checkpoint, int ranks) {
  TallyBackend tally;
  LoneRank rank(ranks);
  RETURN_IF_ERROR(LayOutShard(tally, checkpoint, kDefaultSlices, &rank).status());
  return static_cast<double>(tally.taken_bytes());
}

Status TimeLoading(const Options& options) {
  constexpr int kDiskThreads = 8;
  std::unique_ptr<Backend> backend = std::make_unique<TallyBackend>();
  if (options.device != kNoDevice) {
    ASSIGN_OR_RETURN(backend, MakeBackend(options.device));
    ASSIGN_OR_RETURN(const CopyRates bus, MeasureBus(*backend));
    PrintRate("the bus", bus.to_device);
  }
  const Cost before = Cost::SoFar();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(options.model));
  const Cost opening = Cost::SoFar() - before;
  ASSIGN_OR_RETURN(const double bytes, BytesOfRank(checkpoint, options.tp));
  fmt::print("{} takes {:.2f} GB of weights, opened and hashed in {:.1f} s\n",
             backend->description(), bytes / 1e9, opening.seconds);

  LoadTimer timer(*backend, checkpoint, options);
  if (!options.no_disk) {
    if (const StatusOr<double> disk = MeasureDisk(options.model, kDiskThreads); disk.ok()) {
      PrintRate("the disk", *disk);
    } else {
      fmt::print("{}\n", MessageOf(disk.status()));
    }
    RETURN_IF_ERROR(DropFromPageCache(options.model));
    RETURN_IF_ERROR(timer.TimeLoading("loading from the disk", bytes));
  }
  for (int round = 0; round < options.rounds; ++round) {
    RETURN_IF_ERROR(timer.TimeLoading("loading from the page cache", bytes));
  }
  return timer.TimeLayingOut();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::Options options;
  reprise::FlagSet flags("load_bench", "Times the loading of a checkpoint's weights.");
  flags.Add("model", &options.model, "A checkpoint's folder, such as write_checkpoint.py makes.");
  flags.Add("device", &options.device, "auto, cpu, cuda, or none to discard what is read.");
  flags.Add("tp", &options.tp, "Load one of this many ranks, and count the bytes that it holds.");
  flags.Add("rounds", &options.rounds, "How many times to load from the page cache.");
  flags.Add("no-disk", &options.no_disk, "Time no disk, and leave the page cache as it is.");
  flags.ParseOrExit(argc, argv);
  const reprise::Status status = reprise::TimeLoading(options);
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
