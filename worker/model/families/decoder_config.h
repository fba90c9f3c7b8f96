// The keys of config.json that most decoders spell alike. An absent key takes transformers' default
// for the family, where it has one that real checkpoints rely on.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "kernels/contract/attention.h"

namespace reprise {

struct DecoderDefaults {
  int max_context = 32'768;
  double norm_epsilon = 1e-6;
  bool tied_head = false;
};

struct DecoderConfig {
  int layers = 0;
  int hidden_size = 0;
  int ffn_size = 0;
  int heads = 0;
  int embedding_rows = 0;
  int max_context = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  float initializer_range = 0;
};

// `given`, with the members of the JSON object `defaults` that it lacks. A null is kept.
Json WithDefaults(const Json& given, std::string_view defaults);

StatusOr<DecoderConfig> ReadDecoderConfig(const Json& config, const DecoderDefaults& defaults);

// Without a default, a head is its share of the hidden size.
StatusOr<AttentionShape> ReadHeads(const Json& config, const DecoderConfig& decoder,
                                   std::optional<int> default_head_dim = std::nullopt);

// The config's sliding_window, or kNoWindow if it has none or the whole context fits into it.
StatusOr<int> ReadWindow(const Json& config, int max_context);

// For a family without windows. Where the config gives one and does not list its layers' types,
// transformers' cache keeps only that window all the same.
Status RefuseWindows(const Json& config, int max_context);

struct ExpertSizes {
  int count = 0;
  int chosen = 0;
  int ffn_size = 0;
};

StatusOr<ExpertSizes> ReadExpertSizes(const Json& config, const DecoderConfig& decoder,
                                      std::string_view count_key,
                                      std::string_view chosen_key = "num_experts_per_tok",
                                      std::string_view size_key = "moe_intermediate_size");

// Which layers have experts, as Qwen's configs say it.
StatusOr<std::vector<bool>> ReadSparseLayers(const Json& config, int layers);

// Reads a list that has `yes` or `no` for each layer. Empty if there is no such key.
StatusOr<std::vector<bool>> ReadLayerList(const Json& config, std::string_view key, int layers,
                                          const Json& yes, const Json& no);

// UNIMPLEMENTED unless `key` is absent or has one of `values`.
Status AllowOnly(const Json& config, std::string_view key, std::initializer_list<Json> values);
// The same, and it must be there.
Status RequireOneOf(const Json& config, std::string_view key, std::initializer_list<Json> values);

// UNIMPLEMENTED if any of `keys` is true.
Status RefuseIfTrue(const Json& config, std::initializer_list<std::string_view> keys);

// For a family of SiLU networks with no biases, whose layers are all of `layer_types`:
// UNIMPLEMENTED if the config asks for anything else. It leaves attention_bias to the family.
Status RefuseOtherLayers(const Json& config,
                         std::initializer_list<std::string_view> layer_types = {"full_attention"});

}  // namespace reprise
