// Writes a model's logits at every position of some prompts, for test_accuracy.py:
//
//   dump_logits FOLDER DEVICE OUTPUT [MODE] < a line of token ids for each prompt
//
// OUTPUT gets a row of floats for each token. A prompt is prefilled in chunks, but for its last few
// tokens, which are decoded one by one.
//
// With "mtp" the rows are the MTP layer's, one for each token but the first. The model itself stops
// short of the last few tokens, so there the layer goes on from its own states.
//
// With "drafter=FOLDER" they are that drafter's. For EAGLE-3 they are as with "mtp". For DFlash
// each token but the first starts a whole block, and there is a row for each of its guesses.
//
// With "fp8" the activations are in FP8, in one slice, which cuts no model's blocks. With
// "fp8-kv" the cache is, and with "fp8-both" both are.
//
// With "adapter=FOLDER" every row has that LoRA adapter.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "tests/support/running_state.h"
#include "worker/adapters/peft_folder.h"
#include "worker/app/backends.h"
#include "worker/model/load_model.h"

namespace reprise {
namespace {

constexpr int kDecodedTokens = 4;
constexpr RunnerLimits kLimits = {.page_tokens = 64,
                                  .pages = 32,  // In each table.
                                  .max_context = 2048,
                                  .max_rows = 128,
                                  .max_sequences = 1,
                                  .max_outputs = 128};

// The pages of a state come after those of the tables.
StepPlan PlanRows(std::span<const TokenId> tokens, int first, const CacheGrid& grid) {
  const int pages = kLimits.pages * grid.tables();
  const int rows = static_cast<int>(tokens.size());
  StepPlan plan{.sequences = {{first, rows, 0}}, .tokens = {tokens.begin(), tokens.end()}};
  for (int page = pages - 1; page >= 0; --page) plan.pages.push_back(page);
  for (int row = 0; row < rows; ++row) plan.outputs.push_back({.position = first + row});
  AddRunningState(grid.states, pages, plan);
  return plan;
}

Status AwaitAndDump(Runner& runner, std::ostream& out) {
  ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner.Await());
  for (int row = 0; row < std::ssize(picks); ++row) {
    ASSIGN_OR_RETURN(const std::vector<float> logits, runner.ReadLogits(row));
    out.write(reinterpret_cast<const char*>(logits.data()), std::ssize(logits) * sizeof(float));
  }
  return OkStatus();
}

Status DumpModel(Runner& runner, const CacheGrid& grid, bool adapted,
                 std::span<const TokenId> prompt, std::ostream& out) {
  const int length = static_cast<int>(prompt.size());
  for (int first = 0, rows = 0; first < length; first += rows) {
    rows = std::clamp(length - kDecodedTokens - first, 1, kLimits.max_rows);
    StepPlan plan = PlanRows(prompt.subspan(first, rows), first, grid);
    if (adapted) plan.sequences[0].adapter = 0;
    RETURN_IF_ERROR(runner.Launch(plan));
    RETURN_IF_ERROR(AwaitAndDump(runner, out));
  }
  return OkStatus();
}

Status DumpMtp(Runner& runner, const CacheGrid& grid, std::span<const TokenId> prompt,
               std::ostream& out) {
  for (int position = 0; position < std::ssize(prompt); ++position) {
    const std::span token = prompt.subspan(position, 1);
    if (position > 0) {
      RETURN_IF_ERROR(runner.LaunchDraft(PlanRows(token, position, {})));
      RETURN_IF_ERROR(AwaitAndDump(runner, out));
    }
    if (position >= std::ssize(prompt) - kDecodedTokens) continue;
    RETURN_IF_ERROR(runner.Launch(PlanRows(token, position, grid)));
    RETURN_IF_ERROR(runner.Await().status());
  }
  return OkStatus();
}

Status DumpBlocks(Runner& runner, const CacheGrid& grid, const DraftHeadTraits& head,
                  std::span<const TokenId> prompt, std::ostream& out) {
  std::vector<TokenId> block(head.block->RowsFor(head.most_drafts), head.block->placeholder);
  for (int position = 1; position < std::ssize(prompt); ++position) {
    RETURN_IF_ERROR(runner.Launch(PlanRows(prompt.subspan(position - 1, 1), position - 1, grid)));
    RETURN_IF_ERROR(runner.Await().status());
    block.front() = prompt[position];
    StepPlan plan = PlanRows(block, position, {});
    plan.outputs.resize(head.most_drafts);
    RETURN_IF_ERROR(runner.LaunchDraft(plan));
    RETURN_IF_ERROR(AwaitAndDump(runner, out));
  }
  return OkStatus();
}

Status DumpLogits(const char* folder, const char* device, const char* output,
                  std::string_view mode) {
  const bool mtp = mode == "mtp";
  const bool fp8 = mode == "fp8" || mode == "fp8-both";
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   Checkpoint::Open(folder, mtp ? DraftHeadUse::kLoad : DraftHeadUse::kSkip));
  checkpoint.ExtendContextTo(kLimits.max_context);
  if (fp8) RETURN_IF_ERROR(checkpoint.UseFp8Activations());
  if (constexpr std::string_view kDrafter = "drafter="; mode.starts_with(kDrafter)) {
    RETURN_IF_ERROR(checkpoint.UseDrafter(mode.substr(kDrafter.size())));
  }
  if (mode == "fp8-kv" || mode == "fp8-both") checkpoint.UseFp8Kv();
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, MakeBackend(device));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                   LoadModel(*backend, checkpoint, fp8 ? 1 : kDefaultSlices));
  RunnerLimits limits = kLimits;
  const CacheGrid grid = model->traits().Grid(limits.page_tokens);
  limits.pages = limits.pages * grid.tables() + grid.states.running_pages();
  std::vector<std::byte> image;
  if (constexpr std::string_view kAdapter = "adapter="; mode.starts_with(kAdapter)) {
    ASSIGN_OR_RETURN(const AdapterLayout layout, AdapterLayout::Of(checkpoint, kDefaultSlices, 1));
    ASSIGN_OR_RETURN(const AdapterWeights weights,
                     ReadPeftFolder(mode.substr(kAdapter.size()), {}, checkpoint, layout));
    image = layout.Pack(weights)->images[0];
  }
  limits.adapter_bytes = std::ssize(image);
  ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner, model->MakeRunner(limits));
  if (const std::span<const std::byte> piece = image; !piece.empty()) {
    RETURN_IF_ERROR(runner->WriteAdapters(0, {&piece, 1}));
  }
  std::ofstream out(output, std::ios::binary);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    const std::vector<TokenId> prompt(std::istream_iterator<TokenId>(ids), {});
    if (const std::optional<DraftHeadTraits> head = model->traits().draft_head) {
      RETURN_IF_ERROR(head->block ? DumpBlocks(*runner, grid, *head, prompt, out)
                                  : DumpMtp(*runner, grid, prompt, out));
    } else {
      RETURN_IF_ERROR(DumpModel(*runner, grid, !image.empty(), prompt, out));
    }
  }
  return out.flush() ? OkStatus() : DataLoss("cannot write {}", output);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  REPRISE_CHECK(argc == 4 || argc == 5);
  const reprise::Status status =
      reprise::DumpLogits(argv[1], argv[2], argv[3], argc == 5 ? argv[4] : "");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
