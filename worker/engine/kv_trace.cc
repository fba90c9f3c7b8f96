#include "worker/engine/kv_trace.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "common/base/file.h"

namespace reprise {

Status WriteKvTrace(const KvTrace& trace, const std::filesystem::path& path) {
  std::string text = "position\ttoken\twriter\tstep\tstep_rows\tstep_sequences";
  const auto out = std::back_inserter(text);
  for (int layer = 0; layer < trace.layers; ++layer) fmt::format_to(out, "\tlayer{}", layer);
  for (int position = 0; position < std::ssize(trace.origins); ++position) {
    const RowOrigin& origin = trace.origins[position];
    fmt::format_to(out, "\n{}\t{}\t{}\t{}\t{}\t{}", position, trace.tokens[position],
                   origin.phase(), origin.step, origin.step_rows, origin.step_sequences);
    for (int layer = 0; layer < trace.layers; ++layer) {
      fmt::format_to(out, "\t{:016x}", trace.Hash(position, layer));
    }
  }
  // It holds a prompt, and the folder may be open to others.
  return WriteFileAtomically(path, text + "\n", /*mode=*/0600);
}

KvTracer::KvTracer(Runner& runner, const ModelTraits& traits, int pages, int page_tokens)
    : runner_(runner),
      traits_(traits),
      page_tokens_(page_tokens),
      origins_(int64_t{pages} * page_tokens) {}

RowOrigin& KvTracer::OriginOf(std::span<const int32_t> table, int position) {
  return origins_[int64_t{table[position / page_tokens_]} * page_tokens_ + position % page_tokens_];
}

void KvTracer::NoteLaunch(const Step& step) {
  const StepPlan& plan = step.plan;
  RowOrigin origin{.step = ++steps_,
                   .step_rows = static_cast<int>(plan.tokens.size()),
                   .step_sequences = static_cast<int>(plan.sequences.size())};
  for (size_t i = 0; i < plan.sequences.size(); ++i) {
    const StepSequence& sequence = plan.sequences[i];
    const std::span<const int32_t> table = std::span(plan.pages).subspan(sequence.first_page);
    origin.decoded = step.entries[i].decodes;
    for (int row = 0; row < sequence.rows; ++row) {
      OriginOf(table, sequence.first_position + row) = origin;
    }
  }
}

void KvTracer::NoteRestore(int32_t page) {
  std::fill_n(&origins_[int64_t{page} * page_tokens_], page_tokens_, RowOrigin{});
}

Status KvTracer::Hash(const Sequence& sequence, int first_chunk, int end) {
  const int layers = traits_.cached_layers();
  const WindowPages& windows = sequence.window_pages();
  std::vector<uint64_t>& hashes = hashes_[sequence.request().id];
  hashes.resize(int64_t{end} * layers, KvTrace::kNeverHeld);
  for (int chunk = first_chunk; chunk * page_tokens_ < end; ++chunk) {
    const int first = chunk * page_tokens_;
    for (int layer = 0; layer < layers; ++layer) {
      const int table = traits_.TableOf(layer);
      if (table > 0 && chunk < windows.first()) continue;
      ASSIGN_OR_RETURN(const std::vector<Bf16> page,
                       runner_.ReadKv(layer, table > 0 ? windows.PageOf(chunk, table)
                                                       : sequence.pages().pages()[chunk]));
      const size_t width = page.size() / page_tokens_;
      for (int slot = 0; slot < std::min(page_tokens_, end - first); ++slot) {
        hashes[(first + slot) * layers + layer] =
            XXH3_64bits(&page[slot * width], width * sizeof(Bf16));
      }
    }
  }
  return OkStatus();
}

Status KvTracer::ReadBefore(const Sequence& sequence, int chunk) {
  const int first = sequence.window_pages().first();
  return chunk > first ? Hash(sequence, first, chunk * page_tokens_) : OkStatus();
}

StatusOr<KvTrace> KvTracer::Read(const Sequence& sequence) {
  const int rows = sequence.ending()->rows;
  RETURN_IF_ERROR(Hash(sequence, 0, rows));
  KvTrace trace{.id = sequence.request().id,
                .layers = traits_.cached_layers(),
                .tokens = {sequence.tokens().begin(), sequence.tokens().begin() + rows},
                .hashes = std::move(hashes_.extract(sequence.request().id).mapped())};
  for (int position = 0; position < rows; ++position) {
    trace.origins.push_back(OriginOf(sequence.pages().pages(), position));
  }
  return trace;
}

}  // namespace reprise
