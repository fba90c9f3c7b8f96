#include "kernels/cuda/backend/cuda_program.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "kernels/cuda/backend/cuda_operations.h"
#include "kernels/cuda/backend/step_copy.h"
#include "kernels/cuda/backend/step_packer.h"
#include "kernels/host/late_sampling.h"

namespace reprise::cuda {
namespace {

// Steps are padded to these row counts, since each is tuned and checked at start-up. They follow
// the products' row tiles, so the padding costs next to nothing.
int Bucket(int rows, int limit) {
  for (const int bucket : {0, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448}) {
    if (rows <= bucket) return std::min(bucket, limit);
  }
  const int multiple = rows <= 4096 ? 128 : rows <= 8192 ? 256 : 512;
  return std::min(CeilDiv(rows, multiple) * multiple, limit);
}

// All that makes decode steps differ in the kernels that they launch.
struct GraphKey {
  int rows = 0;
  bool shares_keys = false;
  bool has_adapters = false;

  friend auto operator<=>(const GraphKey&, const GraphKey&) = default;
};

// The host's side of one step in flight.
struct Flight {
  Buffer step;
  Buffer picks;
  Event finished;
  StepTimer timer;
  int outputs = 0;
  int64_t step_bytes = 0;  // Its masks follow those.
  int masks_owed = 0;
  StepShape shape;  // As it ran, which in a graph is the widest.
};

class CudaProgram final : public Program {
 public:
  CudaProgram(const Gpu& gpu, const ProgramSpec& spec, int widest_fp8_inputs, ForwardPass forward)
      : gpu_(gpu),
        spec_(spec),
        forward_(std::move(forward)),
        planner_(spec, gpu.queue()),
        context_{gpu.queue(), spec, widest_fp8_inputs} {}

  // Steps in flight use memory that is about to go.
  ~CudaProgram() override { gpu_.Synchronize().IgnoreError(); }

  Status Compile(ProductTuner& products, bool graphs) {
    RETURN_IF_ERROR(Allocate());
    context_.products = &products;
    std::vector<Product> survey;
    for (StepShape shape : WidestShapes(spec_.max_rows)) {
      RETURN_IF_ERROR(Run(shape, nullptr, &survey));
      if (spec_.samples_in_blocks && shape.rows > spec_.max_outputs) {
        shape.outputs = shape.rows;
        RETURN_IF_ERROR(Run(shape, nullptr, &survey));
      }
    }
    RETURN_IF_ERROR(products.Tune(survey));
    // An empty StepView is a step of no rows. Sending and running it loads every kernel now.
    RETURN_IF_ERROR(Send({}, {}, flights_[0]));
    for (const StepShape& shape : WidestShapes(1)) RETURN_IF_ERROR(Run(shape));
    RETURN_IF_ERROR(Sample(WidestShape(Bucket(1, spec_.max_rows)), nullptr));
    if (graphs && !spec_.profile) RETURN_IF_ERROR(RecordGraphs());
    return gpu_.Synchronize();
  }

  Status Launch(const StepPlan& plan) override {
    RETURN_IF_ERROR(failure_);
    if (launched_ - awaited_ == kMaxStepsInFlight) return Internal("too many steps are in flight");
    if (Newest().masks_owed > 0) return Internal("the step before lacks its masks");
    RETURN_IF_ERROR(CheckPlan(plan, spec_, previous_outputs_));
    previous_outputs_ = static_cast<int>(plan.outputs.size());
    failure_ = Enqueue(plan, flights_[launched_++ % kMaxStepsInFlight]);
    return failure_;
  }

  // The device never waits for the host. If the masks are late, its stream just runs empty.
  Status SupplyMasks(std::span<const uint32_t> masks) override {
    RETURN_IF_ERROR(failure_);
    Flight& flight = Newest();
    RETURN_IF_ERROR(CheckMasks(masks, flight.masks_owed, spec_.vocabulary));
    flight.masks_owed = 0;
    failure_ = SendMasks(masks, flight);
    if (failure_.ok()) failure_ = Finish(flight);
    return failure_;
  }

  StatusOr<std::vector<Pick>> Await() override {
    RETURN_IF_ERROR(failure_);
    if (awaited_ == launched_) return Internal("no step is in flight");
    Flight& flight = flights_[awaited_ % kMaxStepsInFlight];
    if (flight.masks_owed > 0) return Internal("the step lacks its masks");
    ++awaited_;
    failure_ = ToStatus(cudaEventSynchronize(flight.finished.get()), "run a step");
    RETURN_IF_ERROR(failure_);
    RETURN_IF_ERROR(flight.timer.Collect(times_));
    return std::vector(DataOf<Pick>(flight.picks), DataOf<Pick>(flight.picks) + flight.outputs);
  }

  std::vector<OperationTime> Profile() const override {
    std::vector<OperationTime> times;
    times.reserve(times_.size());
    for (const auto& [name, time] : times_) times.push_back(time);
    return times;
  }

 private:
  Flight& Newest() { return flights_[(launched_ + kMaxStepsInFlight - 1) % kMaxStepsInFlight]; }

  Status Allocate() {
    ASSIGN_OR_RETURN(memory_, gpu_.Allocate(context_.LayOut(planner_, nullptr)));
    context_.LayOut(planner_, memory_.get());
    while (flights_.size() < kMaxStepsInFlight) {
      Flight& flight = flights_.emplace_back(Flight{.timer = StepTimer(gpu_)});
      ASSIGN_OR_RETURN(flight.step, gpu_.AllocatePinned(PackedStepBytes(spec_, planner_)));
      ASSIGN_OR_RETURN(flight.picks, gpu_.AllocatePinned(spec_.most_outputs() * sizeof(Pick)));
      ASSIGN_OR_RETURN(flight.finished, gpu_.MakeEvent(/*timed=*/false));
    }
    return OkStatus();
  }

  StepShape WidestShape(int rows) const { return {rows, std::min(rows, spec_.max_outputs)}; }

  // For every bucket up to the one that holds `most` rows, with and without adapters.
  std::vector<StepShape> WidestShapes(int most) const {
    std::vector<StepShape> shapes;
    for (int rows = 0; rows < most;) {
      rows = Bucket(rows + 1, spec_.max_rows);
      shapes.push_back(WidestShape(rows));
      if (spec_.adapter_bytes > 0) shapes.emplace_back(WidestShape(rows)).has_adapters = true;
    }
    return shapes;
  }

  Status RecordGraphs() {
    for (StepShape shape : WidestShapes(spec_.max_outputs)) {
      for (const bool shares_keys : {false, true}) {
        shape.has_prefill_tasks = shares_keys;
        ASSIGN_OR_RETURN(Graph graph, gpu_.Record([&] { return Run(shape); }));
        graphs_.emplace(GraphKey{shape.rows, shares_keys, shape.has_adapters}, std::move(graph));
      }
    }
    return OkStatus();
  }

  // All but the last sampling, which is thus in no graph.
  Status Run(const StepShape& shape, StepTimer* timer = nullptr,
             std::vector<Product>* survey = nullptr) {
    CudaOperations operations(context_, shape, timer, survey);
    WithoutSampling pass(operations);
    forward_(pass);
    sample_calls_[{shape.rows, shape.outputs}] = pass.call();
    return operations.Finish();
  }

  // `shape` has been run.
  Status Sample(const StepShape& shape, StepTimer* timer) {
    const SampleCall& call = sample_calls_[{shape.rows, shape.outputs}];
    CudaOperations operations(context_, shape, timer, nullptr);
    if (call.logits.rows > 0) operations.Sample(call.logits, 0, call.token_log);
    return operations.Finish();
  }

  Status Send(const StepPlan& plan, const AttentionPlan& attention, Flight& flight) const {
    const int64_t bytes = PackStep(plan, attention, spec_, flight.step.get(), context_.packed_step);
    flight.step_bytes = bytes;
    return ToStatus(LaunchSendStep(gpu_.queue(), flight.step.get(), context_.packed_step, bytes),
                    "send a step");
  }

  Status Enqueue(const StepPlan& plan, Flight& flight) {
    RETURN_IF_ERROR(gpu_.Select());
    cudaStream_t stream = gpu_.queue().stream;
    const AttentionPlan attention = planner_.Plan(plan);
    RETURN_IF_ERROR(Send(plan, attention, flight));

    flight.outputs = static_cast<int>(plan.outputs.size());
    const bool is_one_block = flight.outputs <= spec_.max_outputs;
    const StepShape shape = {
        .rows = Bucket(static_cast<int>(plan.tokens.size()), spec_.max_rows),
        .outputs = Bucket(flight.outputs, is_one_block ? spec_.max_outputs : spec_.max_rows),
        .has_decode_tasks = attention.has_decode_tasks(),
        .has_prefill_tasks = attention.has_long_sequences || attention.shares_keys,
        .has_merges = attention.has_merges(),
        .waves = attention.waves(),
        .has_adapters = HasAdapters(plan),
        .pairs_prefill_tasks = attention.pairs_prefill_tasks};
    const auto graph = graphs_.find({shape.rows, attention.shares_keys, shape.has_adapters});
    if (graph != graphs_.end() && !attention.has_long_sequences && shape.outputs > 0 &&
        is_one_block) {
      RETURN_IF_ERROR(ToStatus(cudaGraphLaunch(graph->second.get(), stream), "launch a graph"));
      flight.shape = WidestShape(shape.rows);
    } else {
      RETURN_IF_ERROR(Run(shape, spec_.profile ? &flight.timer : nullptr));
      flight.shape = shape;
    }
    flight.masks_owed = CountMasks(plan);
    return flight.masks_owed == 0 ? Finish(flight) : OkStatus();
  }

  Status SendMasks(std::span<const uint32_t> masks, Flight& flight) const {
    RETURN_IF_ERROR(gpu_.Select());
    std::byte* const pinned = flight.step.get() + flight.step_bytes;
    std::memcpy(pinned, masks.data(), masks.size_bytes());
    return ToStatus(LaunchCopyWords(gpu_.queue(), pinned, context_.packed_step + flight.step_bytes,
                                    static_cast<int64_t>(masks.size_bytes())),
                    "send a step's masks");
  }

  Status Finish(Flight& flight) {
    RETURN_IF_ERROR(Sample(flight.shape, spec_.profile ? &flight.timer : nullptr));
    RETURN_IF_ERROR(ToStatus(LaunchCopyWords(gpu_.queue(), context_.picks, flight.picks.get(),
                                             flight.outputs * sizeof(Pick)),
                             "fetch a step's picks"));
    return ToStatus(cudaEventRecord(flight.finished.get(), gpu_.queue().stream), "record an event");
  }

  const Gpu& gpu_;
  const ProgramSpec spec_;
  const ForwardPass forward_;
  const AttentionPlanner planner_;
  Buffer memory_;
  ProgramContext context_;
  std::map<GraphKey, Graph> graphs_;
  std::vector<Flight> flights_;
  std::map<std::pair<int, int>, SampleCall> sample_calls_;  // By rows and outputs.
  int64_t launched_ = 0;
  int64_t awaited_ = 0;
  int previous_outputs_ = 0;
  OperationTimes times_;
  Status failure_;
};

}  // namespace

int64_t CudaProgramBytes(const Gpu& gpu, const ProgramSpec& spec, const ProgramNeeds& needs) {
  return ProgramContext{gpu.queue(), spec, needs.widest_fp8_inputs}.LayOut(
      AttentionPlanner(spec, gpu.queue()), nullptr);
}

StatusOr<std::unique_ptr<Program>> CompileCudaProgram(const Gpu& gpu, ProductTuner& products,
                                                      const ProgramSpec& spec, ForwardPass forward,
                                                      const ProgramNeeds& needs) {
  RETURN_IF_ERROR(CheckSupported(spec.shapes));
  auto program =
      std::make_unique<CudaProgram>(gpu, spec, needs.widest_fp8_inputs, std::move(forward));
  RETURN_IF_ERROR(program->Compile(products, needs.graphs));
  return program;
}

}  // namespace reprise::cuda
