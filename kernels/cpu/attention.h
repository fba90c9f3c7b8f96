#pragma once

#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/thread_pool.h"

namespace reprise::cpu {

// Divides Operations::Attend between threads. The division never shows in the result: each query
// takes each span alone, and merges them in ascending order.
class Attention {
 public:
  // The most spans of single queries that wait to be merged.
  static constexpr int kMaxStoredSpans = 4096;

  // `routines` and `pool` outlive this.
  Attention(const Routines& routines, ThreadPool& pool) : routines_(routines), pool_(pool) {}

  // The cache's page table lies `table_start` entries past a sequence's first.
  void Run(const StepPlan& plan, int table_start, Matrix<Bf16> qkv, const KvCache& cache,
           float score_dim, const Bf16* sinks, Matrix<Bf16> out);

 private:
  static constexpr int kBundleQueries = 48;  // Whole tiles in every instruction set.

  // Queries of one sequence and KV head, which read a span's keys and values while they are in
  // cache. The sequence's queries for that head are numbered row by row.
  struct Bundle {
    HeadCache cache;
    int kv_head = 0;
    int first_row = 0;             // Of the sequence, in the step.
    int first_position = 0;        // The last that this row sees.
    int queries_per_position = 0;  // So many in a row see the same keys.
    Range queries;
    Range spans;               // Those in which any of its queries sees a key.
    int64_t first_stored = 0;  // In `stored_`, where it has [spans][queries].

    int size() const { return queries.end - queries.begin; }
    int PositionOf(int query) const {
      return first_position + (queries.begin + query) / queries_per_position;
    }
    int64_t Stored(int span) const { return first_stored + (span - spans.begin) * size(); }
  };

  struct GatheredQueries {
    std::array<Bf16, kBundleQueries * kMaxHeadDim> values;
    std::array<int, kBundleQueries> positions;
  };

  // Returns how many entries of `stored_` the bundles would need.
  int64_t MakeBundles(const StepPlan& plan, int table_start, const Bf16* blocks, float score_dim);
  int HeadNumber(const Bundle& bundle, int query) const;
  Bf16* HeadOf(const Bundle& bundle, int query, Matrix<Bf16> matrix) const;
  void Gather(const Bundle& bundle, Matrix<Bf16> qkv, GatheredQueries& gathered) const;
  void AttendSpan(const Bundle& bundle, const GatheredQueries& gathered, int span,
                  Softmax* out) const;
  void AttendFp8Span(const Bf16* queries, std::span<const int> positions, const HeadCache& cache,
                     int span, Softmax* out) const;
  void StoreSpans(Matrix<Bf16> qkv);
  void Finish(const Bundle& bundle, bool stored, Matrix<Bf16> qkv, Matrix<Bf16> out) const;
  // Those of a bundle's queries that see a key of `span`.
  Range QueriesOf(const Bundle& bundle, int span) const;

  const Routines& routines_;
  ThreadPool& pool_;
  KvLayout layout_;  // These four are of the running call.
  const Bf16* sinks_ = nullptr;
  std::vector<Bundle> bundles_;
  std::vector<Softmax> stored_;
};

}  // namespace reprise::cpu
