// Times the loading of a checkpoint's weights, beside what the disk and the bus can do.
#include <filesystem>
#include <memory>
#include <string>

#include "absl/time/clock.h"
#include "common/flags/flag_set.h"
#include "tests/bench/raw_rates.h"
#include "worker/app/backends.h"
#include "worker/model/load_model.h"

namespace reprise {
namespace {

struct Options {
  std::filesystem::path model;
  std::string device = "auto";
  int tp = 1;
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

StatusOr<double> SecondsToLoad(Backend& backend, const Checkpoint& checkpoint, int ranks) {
  LoneRank rank(ranks);
  ASSIGN_OR_RETURN(const Buffer marker, backend.Allocate(1));
  const absl::Time began = absl::Now();
  ASSIGN_OR_RETURN(const auto model, LoadShard(backend, checkpoint, kDefaultSlices, rank));
  // A blocking copy waits for the last of the weights.
  std::byte byte{};
  RETURN_IF_ERROR(backend.CopyToHost(marker.get(), {&byte, 1}));
  return absl::ToDoubleSeconds(absl::Now() - began);
}

Status TimeLoading(const Options& options) {
  constexpr int kDiskThreads = 8;
  ASSIGN_OR_RETURN(const auto backend, MakeBackend(options.device));
  const absl::Time began = absl::Now();
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(options.model));
  double bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(options.model)) {
    if (file.path().extension() == ".safetensors") bytes += static_cast<double>(file.file_size());
  }
  fmt::print("{}: {:.2f} GB of weights, opened and hashed in {:.1f} s\n", backend->description(),
             bytes / 1e9, absl::ToDoubleSeconds(absl::Now() - began));

  ASSIGN_OR_RETURN(const CopyRates bus, MeasureBus(*backend));
  PrintRate("the bus", bus.to_device);
  if (const StatusOr<double> disk = MeasureDisk(options.model, kDiskThreads); disk.ok()) {
    PrintRate("the disk", *disk);
  } else {
    fmt::print("{}\n", MessageOf(disk.status()));
  }
  RETURN_IF_ERROR(DropFromPageCache(options.model));
  for (const char* source : {"loading from the disk", "loading from the page cache"}) {
    ASSIGN_OR_RETURN(const double seconds, SecondsToLoad(*backend, checkpoint, options.tp));
    PrintRate(source, bytes / options.tp / seconds);
  }
  return OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::Options options;
  reprise::FlagSet flags("load_bench", "Times the loading of a checkpoint's weights.");
  flags.Add("model", &options.model, "A checkpoint's folder, such as write_checkpoint.py makes.");
  flags.Add("device", &options.device, "auto, cpu or cuda.");
  flags.Add("tp", &options.tp, "Load one of this many ranks, and count its share of the bytes.");
  flags.ParseOrExit(argc, argv);
  const reprise::Status status = reprise::TimeLoading(options);
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
