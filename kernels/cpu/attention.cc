#include "kernels/cpu/attention.h"

#include "kernels/cpu/gathered_span.h"
#include "kernels/cpu/instruction_sets.h"
#include "kernels/host/paged_rows.h"

namespace reprise::cpu {

void Attention::Run(const StepPlan& plan, int table_start, Matrix<Bf16> qkv, const KvCache& cache,
                    float score_dim, const Bf16* sinks, Matrix<Bf16> out) {
  layout_ = cache.layout;
  sinks_ = sinks;
  const int64_t entries = MakeBundles(plan, table_start, cache.blocks, score_dim);
  const auto bundles = static_cast<int>(bundles_.size());
  // Too few bundles to keep the threads evenly busy: share out their spans instead.
  const bool stored =
      bundles < 8 * (pool_.threads() - 1) && entries <= kMaxStoredSpans &&
      std::ranges::any_of(
          bundles_, [](const Bundle& b) { return b.spans.end - b.spans.begin > 1; });
  if (stored) {
    if (std::ssize(stored_) < entries) stored_.resize(entries);
    StoreSpans(qkv);
  }
  pool_.ForRanges(bundles, [&](int begin, int end) {
    const SubnormalsAsZero mode;
    for (int i = begin; i < end; ++i) Finish(bundles_[i], stored, qkv, out);
  });
}

int64_t Attention::MakeBundles(const StepPlan& plan, int table_start, const Bf16* blocks,
                               float score_dim) {
  const int group = layout_.attention.group();
  const int head_dim = layout_.attention.head_dim;
  bundles_.clear();
  int64_t entries = 0;
  for (int first_row = 0; const StepSequence& sequence : plan.sequences) {
    const int queries = sequence.rows * group;
    for (int kv_head = 0; kv_head < layout_.attention.kv_heads; ++kv_head) {
      const HeadCache cache{.first_block = blocks + layout_.BlockOffset(0, kv_head),
                            .page_stride = layout_.BlockOffset(1, 0),
                            .pages = &plan.pages[table_start + sequence.first_page],
                            .page_tokens = layout_.page_tokens,
                            .key_dim = head_dim,
                            .value_dim = head_dim,
                            .score_scale = ScoreScale(score_dim),
                            .window = layout_.attention.window,
                            .first_key = layout_.attention.first_key};
      for (int begin = 0; begin < queries; begin += kBundleQueries) {
        Bundle& bundle = bundles_.emplace_back(
            Bundle{.cache = cache,
                   .kv_head = kv_head,
                   .first_row = first_row,
                   .first_position = LastKey(layout_.attention, sequence, 0),
                   .queries_per_position = layout_.attention.causal ? group : queries,
                   .queries = {begin, std::min(queries, begin + kBundleQueries)},
                   .first_stored = entries});
        bundle.spans = {layout_.attention.FirstKey(bundle.PositionOf(0)) / kSpanKeys,
                        bundle.PositionOf(bundle.size() - 1) / kSpanKeys + 1};
        entries += (bundle.spans.end - bundle.spans.begin) * bundle.size();
      }
    }
    first_row += sequence.rows;
  }
  return entries;
}

int Attention::HeadNumber(const Bundle& bundle, int query) const {
  const int group = layout_.attention.group();
  return bundle.kv_head * group + (bundle.queries.begin + query) % group;
}

Bf16* Attention::HeadOf(const Bundle& bundle, int query, Matrix<Bf16> matrix) const {
  return matrix.Row(bundle.first_row + (bundle.queries.begin + query) / layout_.attention.group()) +
         HeadNumber(bundle, query) * layout_.attention.head_dim;
}

Range Attention::QueriesOf(const Bundle& bundle, int span) const {
  const auto first_from = [&](int64_t position) {
    const int64_t number = (position - bundle.first_position) * bundle.queries_per_position;
    return static_cast<int>(std::clamp<int64_t>(number - bundle.queries.begin, 0, bundle.size()));
  };
  const int64_t first_key = span * kSpanKeys;
  return {first_from(first_key), first_from(first_key + kSpanKeys - 1 + layout_.attention.window)};
}

void Attention::Gather(const Bundle& bundle, Matrix<Bf16> qkv, GatheredQueries& gathered) const {
  const AttentionShape& shape = layout_.attention;
  for (int i = 0; i < bundle.size(); ++i) {
    std::copy_n(HeadOf(bundle, i, qkv), shape.head_dim, &gathered.values[i * shape.head_dim]);
    gathered.positions[i] = bundle.PositionOf(i);
  }
}

void Attention::AttendSpan(const Bundle& bundle, const GatheredQueries& gathered, int span,
                           Softmax* out) const {
  const auto [first, end] = QueriesOf(bundle, span);
  const Bf16* queries = &gathered.values[first * layout_.attention.head_dim];
  const std::span positions = std::span(gathered.positions).subspan(first, end - first);
  if (layout_.attention.format == KvFormat::kFp8) {
    return AttendFp8Span(queries, positions, bundle.cache, span, out + first);
  }
  routines_.attend_span(queries, positions, bundle.cache, span, out + first);
}

void Attention::AttendFp8Span(const Bf16* queries, std::span<const int> positions,
                              const HeadCache& cache, int span, Softmax* out) const {
  const int first_key = span * kSpanKeys;
  std::vector<int> in_span(positions.begin(), positions.end());
  for (int& position : in_span) position -= first_key;
  const int keys = std::min(kSpanKeys, in_span.back() + 1);
  HeadCache of_span = cache;
  of_span.first_key = std::max(cache.first_key - first_key, 0);
  GatheredSpan gathered(of_span, keys);
  const PagedRows rows = {layout_.attention.key_and_value(), KvFormat::kFp8, cache.page_tokens};
  std::vector<Bf16> buffer;
  for (int key = first_key; key < first_key + keys; ++key) {
    const Bf16* block =
        cache.first_block + cache.pages[key / cache.page_tokens] * cache.page_stride;
    const Bf16* row = rows.Read(block, {.slot = key % cache.page_tokens}, buffer);
    gathered.Put(key - first_key, row, row + cache.key_dim);
  }
  routines_.attend_span(queries, in_span, gathered.cache(), 0, out);
}

void Attention::StoreSpans(Matrix<Bf16> qkv) {
  std::vector<std::pair<const Bundle*, int>> tasks;
  for (const Bundle& bundle : bundles_) {
    for (int span = bundle.spans.begin; span < bundle.spans.end; ++span) {
      tasks.emplace_back(&bundle, span);
    }
  }
  pool_.ForRanges(static_cast<int>(tasks.size()), [&](int begin, int end) {
    const SubnormalsAsZero mode;
    GatheredQueries gathered;
    for (const auto& [bundle, span] : std::span(tasks).subspan(begin, end - begin)) {
      Gather(*bundle, qkv, gathered);
      AttendSpan(*bundle, gathered, span, &stored_[bundle->Stored(span)]);
    }
  });
}

void Attention::Finish(const Bundle& bundle, bool stored, Matrix<Bf16> qkv,
                       Matrix<Bf16> out) const {
  const int head_dim = layout_.attention.head_dim;
  GatheredQueries gathered;
  std::array<Softmax, kBundleQueries> merged;
  std::array<Softmax, kBundleQueries> computed;
  if (stored) {
    std::copy_n(&stored_[bundle.first_stored], bundle.size(), merged.begin());
  } else {
    Gather(bundle, qkv, gathered);
    AttendSpan(bundle, gathered, bundle.spans.begin, merged.data());
  }
  for (int span = bundle.spans.begin + 1; span < bundle.spans.end; ++span) {
    if (!stored) AttendSpan(bundle, gathered, span, computed.data());
    const Softmax* next = stored ? &stored_[bundle.Stored(span)] : computed.data();
    const Range queries = QueriesOf(bundle, span);
    const int first_new =
        QueriesOf(bundle, span - 1).end;  // From here on, windows start in `span`.
    for (int i = queries.begin; i < queries.end; ++i) {
      if (i < first_new) {
        routines_.merge_span(next[i], bundle.cache, merged[i]);
      } else {
        merged[i] = next[i];
      }
    }
  }
  for (int i = 0; i < bundle.size(); ++i) {
    if (sinks_ != nullptr) {
      merged[i].total += Exp2(ToFloat(sinks_[HeadNumber(bundle, i)]) * kLog2OfE -
                              merged[i].highest * bundle.cache.score_scale);
    }
    routines_.finish_softmax(merged[i], head_dim, HeadOf(bundle, i, out));
  }
}

}  // namespace reprise::cpu
