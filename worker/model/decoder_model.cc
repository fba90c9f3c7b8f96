#include "worker/model/decoder_model.h"

#include <algorithm>
#include <bit>
#include <deque>

namespace reprise {
namespace {

Status CheckLimits(const RunnerLimits& limits) {
  if (limits.page_tokens < 16 || limits.page_tokens > 1024 ||
      !std::has_single_bit(static_cast<unsigned>(limits.page_tokens))) {
    return InvalidArgument("a page of {} tokens is not a power of two from 16 to 1024",
                           limits.page_tokens);
  }
  if (limits.pages < 1 || limits.max_context < 1 || limits.max_sequences < 1 ||
      limits.max_outputs < 1 || limits.max_outputs > limits.max_rows) {
    return InvalidArgument(
        "no runner has {} pages, {} positions, {} sequences, {} rows and {} outputs", limits.pages,
        limits.max_context, limits.max_sequences, limits.max_rows, limits.max_outputs);
  }
  return OkStatus();
}

}  // namespace

class DecoderModel::DecoderRunner final : public Runner {
 public:
  DecoderRunner(const DecoderModel& model, Workspace workspace, DeviceCache cache)
      : model_(model),
        backend_(model.backend_),
        workspace_(std::move(workspace)),
        cache_(std::move(cache)) {}

  Status Start(const RunnerLimits& limits) {
    ASSIGN_OR_RETURN(logits_, backend_.Allocate(model_.LogitBytes(limits)));
    if (model_.communicator_ != nullptr) {
      ASSIGN_OR_RETURN(logit_shards_, backend_.Allocate(model_.LogitBytes(limits)));
      ASSIGN_OR_RETURN(inbox_, backend_.Allocate(model_.InboxBytes(limits)));
    }
    if (const int64_t bytes = model_.DraftLogitBytes(limits); bytes > 0) {
      ASSIGN_OR_RETURN(draft_logits_, backend_.Allocate(bytes));
    }
    logit_rows_ = limits.max_outputs;
    const Decoder* const decoder = &model_.decoder_;
    const Decoder::Memory memory{.workspace = workspace_,
                                 .cache = cache_,
                                 .communicator = model_.communicator_,
                                 .inbox = DataOf<Bf16>(inbox_),
                                 .logit_rows = limits.max_outputs,
                                 .logits = DataOf<float>(logits_),
                                 .logit_shards = DataOf<float>(logit_shards_),
                                 .draft_logits = DataOf<float>(draft_logits_)};
    ProgramSpec spec = model_.SpecFor(limits);
    adapter_bytes_ = limits.adapter_bytes;
    if (adapter_bytes_ > 0) {
      ASSIGN_OR_RETURN(adapters_, backend_.Allocate(adapter_bytes_));
      spec.adapters = adapters_.get();
    }
    // First, since only its spec has the head's shapes, which the backend may lack.
    if (model_.traits_.draft_head) {
      ProgramSpec draft_spec = model_.DraftSpecFor(limits);
      draft_spec.pick_log = cache_.token_log();
      ASSIGN_OR_RETURN(draft_program_, backend_.Compile(draft_spec, [=](Operations& ops) {
        decoder->RunDraft(memory, ops);
      }));
    }
    ASSIGN_OR_RETURN(program_,
                     backend_.Compile(spec, [=](Operations& ops) { decoder->Run(memory, ops); }));
    return OkStatus();
  }

  Status Launch(const StepPlan& plan) override { return LaunchOn(*program_, plan); }

  Status LaunchDraft(const StepPlan& plan) override {
    if (draft_program_ == nullptr) return Runner::LaunchDraft(plan);
    if (!model_.traits_.draft_head->block && plan.tokens.size() != plan.sequences.size()) {
      return Internal("a draft head's step has {} rows of {} sequences", plan.tokens.size(),
                      plan.sequences.size());
    }
    return LaunchOn(*draft_program_, plan);
  }

  Status WriteAdapters(int64_t offset,
                       std::span<const std::span<const std::byte>> by_rank) override {
    if (by_rank.size() != 1 || offset < 0 || std::ssize(by_rank[0]) > adapter_bytes_ - offset) {
      return Internal("a piece of an adapter does not fit at byte {}", offset);
    }
    return backend_.CopyToDevice(by_rank[0], adapters_.get() + offset);
  }

  Status SupplyMasks(std::span<const uint32_t> masks) override {
    if (unawaited_.empty()) return Internal("no step is in flight");
    return unawaited_.back()->SupplyMasks(masks);
  }

  StatusOr<std::vector<Pick>> Await() override {
    if (unawaited_.empty()) return Internal("no step is in flight");
    Program* oldest = unawaited_.front();
    unawaited_.pop_front();
    return oldest->Await();
  }

  std::vector<OperationTime> Profile() const override {
    std::vector<OperationTime> times = program_->Profile();
    if (draft_program_ == nullptr) return times;
    for (OperationTime& time : draft_program_->Profile()) {
      times.emplace_back(std::move(time)).name.insert(0, "Draft ");
    }
    return times;
  }

  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    return cache_.ReadRows(layer, page);
  }

  StatusOr<std::vector<float>> ReadLogits(int output) override {
    if (output < 0 || output >= last_outputs_) {
      return InvalidArgument("the last step has {} outputs, so no output {}", last_outputs_,
                             output);
    }
    const Matrix<float> all = {DataOf<float>(logits_), last_outputs_,
                               model_.decoder_.logit_columns()};
    std::vector<float> logits(model_.traits_.vocabulary);
    RETURN_IF_ERROR(
        backend_.CopyToHost(all.Row(output), std::as_writable_bytes(std::span(logits))));
    return logits;
  }

  StatusOr<std::vector<PageRegion>> PageRegions() const override { return cache_.Regions(); }

 private:
  Status LaunchOn(Program& program, const StepPlan& plan) {
    RETURN_IF_ERROR(program.Launch(plan));
    unawaited_.push_back(&program);
    last_outputs_ = std::min<int>(plan.outputs.size(), logit_rows_);
    return OkStatus();
  }

  const DecoderModel& model_;
  Backend& backend_;
  const Workspace workspace_;
  DeviceCache cache_;
  Buffer logits_;
  Buffer logit_shards_;
  Buffer draft_logits_;
  Buffer inbox_;
  Buffer adapters_;
  int64_t adapter_bytes_ = 0;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Program> draft_program_;  // Null without a draft head.
  std::deque<Program*> unawaited_;
  int logit_rows_ = 0;
  int last_outputs_ = 0;  // Those whose logits are still there.
};

DecoderModel::DecoderModel(Backend& backend, Communicator* communicator,
                           const Checkpoint& checkpoint, const RankShare& share, Decoder decoder)
    : backend_(backend),
      communicator_(communicator),
      share_(share),
      decoder_(std::move(decoder)),
      traits_(checkpoint.Traits()),
      layout_(checkpoint.spec().DeclareCache(share)),
      needs_(checkpoint.spec().DeclareNeeds(share)) {
  decoder_.DeclareNeeds(needs_);
}

int64_t DecoderModel::FixedBytes(const RunnerLimits& limits) const {
  int64_t bytes = Workspace::Bytes(needs_, WorkspaceRows(limits), limits.max_context) +
                  DeviceCache::PaddingBytes(layout_) + LogitBytes(limits) +
                  backend_.ProgramBytes(SpecFor(limits)) + limits.adapter_bytes;
  if (communicator_ != nullptr) bytes += LogitBytes(limits) + InboxBytes(limits);
  if (traits_.draft_head)
    bytes += backend_.ProgramBytes(DraftSpecFor(limits)) + DraftLogitBytes(limits);
  return bytes;
}

StatusOr<std::unique_ptr<Runner>> DecoderModel::MakeRunner(const RunnerLimits& limits) {
  RETURN_IF_ERROR(CheckLimits(limits));
  ASSIGN_OR_RETURN(DeviceCache cache,
                   DeviceCache::Allocate(backend_, layout_, limits.page_tokens, limits.pages));
  ASSIGN_OR_RETURN(Workspace workspace, Workspace::Allocate(backend_, needs_, WorkspaceRows(limits),
                                                            limits.max_context));
  auto runner = std::make_unique<DecoderRunner>(*this, std::move(workspace), std::move(cache));
  RETURN_IF_ERROR(runner->Start(limits));
  return runner;
}

int DecoderModel::WorkspaceRows(const RunnerLimits& limits) const {
  return ResidualStream::PaddedRows(limits.max_rows, share_.ranks());
}

int64_t DecoderModel::InboxBytes(const RunnerLimits& limits) const {
  const int ranks = share_.ranks();
  return int64_t{sizeof(Bf16)} * decoder_.hidden_size() *
         ResidualStream::InboxRows(limits.max_rows, ranks * share_.own_slices(), ranks);
}

int64_t DecoderModel::LogitBytes(const RunnerLimits& limits) const {
  return int64_t{sizeof(float)} * limits.max_outputs * decoder_.logit_columns();
}

int64_t DecoderModel::DraftLogitBytes(const RunnerLimits& limits) const {
  return int64_t{sizeof(float)} * limits.max_outputs * decoder_.draft_logit_columns();
}

ProgramSpec DecoderModel::SpecFor(const RunnerLimits& limits) const {
  const StateTables states = layout_.states().Tables(limits.page_tokens);
  return {.page_tokens = limits.page_tokens,
          .pages = limits.pages,
          .vocabulary = traits_.vocabulary,
          .max_context = limits.max_context,
          .max_rows = limits.max_rows,
          .max_sequences = limits.max_sequences,
          .max_outputs = limits.max_outputs,
          .profile = limits.profile,
          .shapes = needs_.shapes,
          .tables = 1 + layout_.windows().tables,
          .state_pages = states.tables,
          .recent_pages = states.recent_pages,
          .samples_in_blocks = true,
          .adapter_bytes = limits.adapter_bytes};
}

ProgramSpec DecoderModel::DraftSpecFor(const RunnerLimits& limits) const {
  ProgramSpec spec = SpecFor(limits);
  spec.adapter_bytes = 0;
  spec.samples_in_blocks = false;
  spec.max_sequences = std::min(limits.max_sequences, limits.max_outputs);
  const std::optional<DraftBlock>& block = traits_.draft_head->block;
  spec.max_rows = spec.max_outputs = block ? limits.max_outputs : spec.max_sequences;
  if (block) spec.placeholder = block->placeholder;
  // The head has only rows, which are in the first table.
  spec.tables = 1;
  spec.state_pages = spec.recent_pages = 0;
  spec.shapes = needs_.draft_shapes;
  return spec;
}

}  // namespace reprise
