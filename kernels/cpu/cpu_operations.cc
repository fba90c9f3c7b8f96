#include "kernels/cpu/cpu_operations.h"

#include "absl/container/flat_hash_map.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/latent_attention.h"
#include "kernels/cpu/packed_weight.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host/fp8_inputs.h"

namespace reprise::cpu {
namespace {

// Fewer rows than this are not worth handing to another thread.
constexpr int kRowsPerTask = 16;
// A row's keys and values go to many lines that are not in cache, so even one is worth it.
constexpr int kStoredRowsPerTask = 1;
// Nor are fewer heads than this, which would have to gather the row's latents again.
constexpr int kLatentHeadsPerTask = 16;

class CpuOperations final : public HostOperations {
 public:
  CpuOperations(const ProgramSpec& spec, const Routines& routines, int threads)
      : HostOperations(spec),
        routines_(routines),
        pool_(threads),
        attention_(routines, pool_),
        mixer_(routines, pool_) {}

  void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) override {
    ForRows(x.rows, [&](int row) { NormalizeRow(x, row, norm, out); });
  }

  void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                       Matrix<Bf16> out) override {
    ForRows(residual.rows, [&](int row) {
      routines_.add_to_residual(parts, row, residual.Row(row));
      NormalizeRow(residual, row, norm, out);
    });
  }

  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override {
    RunDense(x, weight, ProductResult::kParts, out);
  }

  void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* /*scratch*/,
                     Matrix<Bf16> out) override {
    RunDense(x, weight, ProductResult::kGated, out);
  }

  Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) override {
    const Parts parts{{out, x.rows, weight.spec().outputs},
                      may_add ? 1 : static_cast<int>(weight.spec().slice_ends.size())};
    RunDense(x, weight, may_add ? ProductResult::kPartsAdded : ProductResult::kParts, parts.first);
    return parts;
  }

  void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) override {
    Run({.x = x, .weight = Packed(weight), .result = ProductResult::kUnrounded, .unrounded = out});
  }

  Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                        Parts shared, bool /*may_add*/, Bf16* out) override {
    const Parts parts{{out, x.rows, x.columns}, spec().shapes.experts->slices};
    mixer_.Run(x, choices, experts, shared, parts);
    return parts;
  }

  void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                      const KvCache& cache) override {
    ForRows<kStoredRowsPerTask>(qkv.rows, [&](int row) {
      TransformHeads(cache.layout.attention, qkv.Row(row), transform, step_row(row).position);
      StoreKv(qkv.Row(row), step_row(row), cache);
    });
  }

  void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim, const Bf16* sinks,
              Matrix<Bf16> out) override {
    attention_.Run(plan(), TableStart(cache.table), qkv, cache, score_dim, sinks, out);
  }

  void ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) override {
    const StatePlan& states = plan().states;
    const std::vector<RecurrentSequence> sequences = RecurrentSequences(plan());
    // By head first, so that the threads share a long sequence.
    pool_.ForGrid(layer.shape.key_heads, std::ssize(sequences), [&](int head, int begin, int end) {
      const SubnormalsAsZero mode;
      for (int i = begin; i < end; ++i) {
        ApplyDeltaRuleToHead(routines_.delta, states,
                             {layer, sequences[i], states.pages.data(), head}, out);
      }
    });
  }

  void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) override {
    pool_.ForRanges(logits.rows, [&](int begin, int end) {
      for (int row = begin; row < end; ++row) {
        const int i = first_output + row;
        const StepOutput& output = plan().outputs[i];
        const std::vector<TokenId> history =
            output.sampling.HasPenalties() ? History(i, token_log) : std::vector<TokenId>();
        pick(i) = SampleRow(routines_, std::span(logits.Row(row), spec().vocabulary), output,
                            history, Biases(i), Mask(i));
      }
    });
  }

  void MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                     Matrix<Bf16> out) override {
    const int outputs = weight.spec().outputs;
    pool_.ForGrid(weight.spec().experts, Packed(weight).panels, [&](int head, int begin, int end) {
      const SubnormalsAsZero mode;
      const Product product{.x = {x.data + head * head_stride, x.rows, x.columns},
                            .weight = Packed(weight, head),
                            .out = {out.data + head * outputs, out.rows, out.columns}};
      for (int row = 0; row < x.rows; row += kMaxProductRows) {
        routines_.multiply(product, {row, std::min(x.rows, row + kMaxProductRows)}, {begin, end});
      }
    });
  }

  void SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights, const Bf16* index_cache,
                  Matrix<int32_t> selection) override {
    const LatentShape& shape = *spec().shapes.latent;
    pool_.ForRanges(queries.rows, [&](int begin, int end) {
      const SubnormalsAsZero mode;
      const PagedRows rows = IndexRows();
      std::vector<Bf16> buffer;
      for (int row = begin; row < end; ++row) {
        const auto key = [&](int position) {
          return rows.Read(index_cache, Locate(step_row(row), position), buffer, kKeyRun);
        };
        SelectKeysOfRow(routines_, shape, queries.Row(row) + shape.heads * shape.query_dim(),
                        head_weights.Row(row), step_row(row).position, key, selection.Row(row));
      }
    });
  }

  void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                    const Bf16* latent_cache, Matrix<Bf16> out) override {
    const LatentShape& shape = *spec().shapes.latent;
    const int tasks = CeilDiv(shape.heads, kLatentHeadsPerTask);
    pool_.ForGrid(out.rows, tasks, [&](int row, int begin, int end) {
      const SubnormalsAsZero mode;
      const PagedRows rows = LatentRows();
      std::vector<Bf16> buffer;
      const auto cached = [&](int position) {
        return rows.Read(latent_cache, Locate(step_row(row), position), buffer);
      };
      const Range heads{begin * kLatentHeadsPerTask,
                        std::min(shape.heads, end * kLatentHeadsPerTask)};
      AttendLatentOfRow(routines_, shape, heads, absorbed.Row(row), queries.Row(row),
                        Selected(selection, row), cached, out.Row(row));
    });
  }

 private:
  template <int kRows = kRowsPerTask>
  void ForRows(int rows, absl::FunctionRef<void(int row)> body) {
    pool_.ForRanges(CeilDiv(rows, kRows), [&](int begin, int end) {
      const SubnormalsAsZero mode;
      for (int row = begin * kRows; row < std::min(rows, end * kRows); ++row) body(row);
    });
  }

  // `x` as the weight's product takes it. The result is valid until the next call.
  Matrix<Bf16> InputsOf(const Weight& weight, Matrix<Bf16> x) {
    if (!weight.spec().fp8_inputs) return x;
    rounded_.assign(x.data, x.data + x.size());
    x.data = rounded_.data();
    ForRows(x.rows, [&](int row) { RoundThroughFp8(std::span(x.Row(row), x.columns)); });
    return x;
  }

  // Product::deltas. The result is valid until the next call.
  const float* DeltasOf(const Weight& weight, Matrix<Bf16> x) {
    const AdaptedBlocks& blocks = weight.spec().adapted;
    const std::span<const int> ends = Packed(weight).slice_ends;
    const int rows = x.rows * static_cast<int>(ends.size());
    deltas_.resize(std::max(deltas_.size(), size_t{1} * rows * weight.spec().outputs));
    const Matrix<float> all = {deltas_.data(), rows, weight.spec().outputs};
    ForRows</*kRows=*/1>(rows * blocks.count, [&](int task) {
      const int block = task / rows;
      const int slice = task % rows / x.rows;
      const int row = task % x.rows;
      float* const deltas = all.Row(task % rows) + blocks.Begin(block);
      if (const BlockFactors factors = FactorsFor(weight, block, row); factors.rank > 0) {
        routines_.adapt(factors, x.Row(row), x.columns,
                        {slice == 0 ? 0 : ends[slice - 1], ends[slice]}, blocks.Outputs(block),
                        deltas);
      } else {
        std::fill_n(deltas, blocks.Outputs(block), -0.0F);  // Adding it changes not even a zero.
      }
    });
    return all.data;
  }

  void RunDense(Matrix<Bf16> x, const Weight& weight, ProductResult result, Matrix<Bf16> out) {
    Run({.x = InputsOf(weight, x),
         .weight = Packed(weight),
         .result = result,
         .out = out,
         .deltas = Adapts(weight) ? DeltasOf(weight, x) : nullptr});
  }

  // A task is one panel of the weight and one block of rows.
  void Run(const Product& product) {
    AnticipateSuccessor(product.weight);
    const int rows = product.x.rows;
    const int blocks = CeilDiv(rows, kMaxProductRows);
    pool_.ForGrid(blocks, product.weight.panels, [&](int block, int begin, int end) {
      const SubnormalsAsZero mode;
      routines_.multiply(product, {block * rows / blocks, (block + 1) * rows / blocks},
                         {begin, end});
    });
  }

  // Steps take the weights in one order. A small model's products last microseconds, and memory
  // would stand idle for a good part of a step if threads did not fetch ahead between them.
  void AnticipateSuccessor(const PackedMatrix& weight) {
    successors_[std::exchange(last_weight_, weight.elements)] = {
        weight.elements, static_cast<size_t>(weight.panels * weight.panel_bytes)};
    pool_.Anticipate(successors_[weight.elements]);
  }

  void NormalizeRow(Matrix<Bf16> x, int row, const RmsNorm& norm, Matrix<Bf16> out) const {
    if (norm.gain != nullptr) return routines_.normalize(x.Row(row), x.columns, norm, out.Row(row));
    std::copy_n(x.Row(row), x.columns, out.Row(row));
  }

  void TransformHeads(const AttentionShape& shape, Bf16* row, const HeadTransform& transform,
                      int position) const {
    const int heads = shape.heads;
    const int kv_heads = shape.kv_heads;
    const int head_dim = shape.head_dim;
    const float* rotation = transform.rotary_table + int64_t{position} * head_dim;
    for (int index = 0; index < heads + 2 * kv_heads; ++index) {
      const Bf16* bias = transform.bias != nullptr ? transform.bias + index * head_dim : nullptr;
      Bf16* head = row + index * head_dim;
      if (index < heads + kv_heads) {
        const RmsNorm& norm = index < heads ? transform.query_norm : transform.key_norm;
        routines_.transform_head(head, head_dim, bias, norm, rotation);
      } else if (bias != nullptr || transform.value_norm.gain != nullptr) {
        routines_.transform_head(head, head_dim, bias, transform.value_norm, nullptr);
      }
    }
  }

  void StoreKv(const Bf16* transformed, const StepRow& row, const KvCache& cache) const {
    const KvLayout& layout = cache.layout;
    const int heads = layout.attention.heads;
    const int kv_heads = layout.attention.kv_heads;
    const int head_dim = layout.attention.head_dim;
    const KvFormat format = layout.attention.format;
    const auto [page, slot] = Locate(row, row.position, cache.table);
    for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
      Bf16* block = cache.blocks + layout.BlockOffset(page, kv_head);
      const Bf16* key = transformed + (heads + kv_head) * head_dim;
      const Bf16* value = key + kv_heads * head_dim;
      if (format == KvFormat::kFp8) {
        const PagedRows rows = {layout.attention.key_and_value(), format, layout.page_tokens};
        rows.Write(key, block, {.slot = slot}, 0);
        rows.Write(value, block, {.slot = slot}, 1);
        continue;
      }
      Bf16* key_pair = block + layout.page_tokens * head_dim + KeyIndex(head_dim, slot, 0);
      for (int dim = 0; dim < head_dim; dim += 2, key_pair += kStripLine) {
        key_pair[0] = FiniteOrClamped(key[dim]);
        key_pair[1] = FiniteOrClamped(key[dim + 1]);
      }
      Bf16* values = block + ValueIndex(head_dim, slot, 0);
      for (int dim = 0; dim < head_dim; ++dim) values[2 * dim] = FiniteOrClamped(value[dim]);
    }
  }

  const Routines& routines_;
  ThreadPool pool_;
  Attention attention_;
  ExpertMixer mixer_;
  std::vector<Bf16> rounded_;
  std::vector<float> deltas_;
  const std::byte* last_weight_ = nullptr;
  absl::flat_hash_map<const std::byte*, std::span<const std::byte>> successors_;
};

}  // namespace

std::unique_ptr<HostOperations> MakeCpuOperations(const ProgramSpec& spec, const Routines& routines,
                                                  int threads) {
  return std::make_unique<CpuOperations>(spec, routines, threads);
}

}  // namespace reprise::cpu
