// Checkpoints on disk: what is refused, what is hashed, and which numbers reach the backend.
#include <cmath>

#include "common/base/log_queue.h"
#include "kernels/reference/reference_backend.h"
#include "tests/support/safetensors_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/support/tiny_model.h"
#include "worker/model/weights/tensor_source.h"

namespace reprise {
namespace {

using enum absl::StatusCode;

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The logits and the greedy pick after a short prompt.
StatusOr<std::pair<std::vector<float>, TokenId>> Predict(const Checkpoint& checkpoint) {
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, LoadModel(*backend, checkpoint));
  ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner, model->MakeRunner({16, 1, 16, 3, 1, 1}));
  RETURN_IF_ERROR(runner->Launch(
      {.sequences = {{0, 3, 0}}, .tokens = {1, 0, 1}, .pages = {0}, .outputs = {{0, 2}}}));
  ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner->Await());
  ASSIGN_OR_RETURN(std::vector<float> logits, runner->ReadLogits(0));
  return std::pair(std::move(logits), picks[0].token);
}

class CheckpointTest : public ::testing::Test {
 protected:
  // Stores what --random-weights would make.
  CheckpointTest() {
    const Checkpoint random = *Checkpoint::WithRandomWeights(TinyModelFiles(spec_));
    for (const TensorInfo& tensor : random.spec().ListTensors().tensors) {
      std::vector shape = {tensor.columns};
      if (tensor.kind == TensorKind::kMatrix) shape.insert(shape.begin(), tensor.rows);
      const TensorWindow whole = {tensor, {0, tensor.rows}, {0, tensor.columns}};
      std::vector<Bf16> values;
      EXPECT_OK(random.tensors().Read(whole, values));
      tensors_[tensor.name] = {"BF16", shape, BytesOf(values)};
    }
  }

  // Saves the checkpoint in a fresh folder, and opens it.
  StatusOr<Checkpoint> Open(ModelFiles::Contents files = {}) const {
    const TempDir folder;
    files.merge(ModelFiles::Contents(TinyModelFiles(spec_).contents()));
    for (const auto& [name, text] : files) {
      RETURN_IF_ERROR(WriteFileAtomically(folder.path() / name, text));
    }
    RETURN_IF_ERROR(WriteSafetensors(folder.path() / kSingleWeightsFile, tensors_));
    return Checkpoint::Open(folder.path());
  }

  TinyModelSpec spec_{.family = "qwen2", .head_dim = 16, .vocabulary = 70};
  std::map<std::string, RawTensor> tensors_;
};

TEST_F(CheckpointTest, StoredAndRandomWeightsLoadAlike) {
  EXPECT_EQ(*Predict(*Open()), *Predict(*Checkpoint::WithRandomWeights(TinyModelFiles(spec_))));
}

TEST_F(CheckpointTest, NamesATensorThatIsMissingMisshapenOrOfAnotherType) {
  RawTensor& up = tensors_["model.layers.1.mlp.up_proj.weight"];
  std::swap(up.shape[0], up.shape[1]);
  EXPECT_THAT(Open(), FailsWith(kInvalidArgument, "1.mlp.up_proj.weight has the shape [64, 320]"));
  up.dtype = "I16";
  EXPECT_THAT(Open(), FailsWith(kUnimplemented, "I16"));
  tensors_.erase("model.layers.0.self_attn.k_proj.bias");
  EXPECT_THAT(Open(), FailsWith(kNotFound, "model.layers.0.self_attn.k_proj.bias"));
}

TEST_F(CheckpointTest, ATiedConfigStillUsesAHeadThatDiffers) {
  const auto untied = *Predict(*Open());
  spec_.tied_head = true;
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(*Predict(*Open()), untied);
  FlushLogs();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("lm_head.weight"));
}

TEST_F(CheckpointTest, ATiedHeadMayBeAbsentOrEqualAndAnUntiedOneMustBeThere) {
  tensors_["lm_head.weight"] = tensors_["model.embed_tokens.weight"];
  const auto expected = *Predict(*Open());
  spec_.tied_head = true;
  EXPECT_TRUE(Open()->spec().tied_head);
  EXPECT_EQ(*Predict(*Open()), expected);
  tensors_.erase("lm_head.weight");
  EXPECT_EQ(*Predict(*Open()), expected);
  spec_.tied_head = false;
  EXPECT_THAT(Open(), FailsWith(kNotFound, "lm_head.weight"));
}

TEST_F(CheckpointTest, PaddingRowsAreNeverPicked) {
  const auto [all_logits, best] = *Predict(*Open());
  ASSERT_GE(best, 2);
  const auto [logits, pick] =
      *Predict(*Open({{"tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1}}})"}}));
  EXPECT_THAT(logits, ::testing::ElementsAre(all_logits[0], all_logits[1]));
  EXPECT_LT(pick, 2);
  EXPECT_THAT(Open({{"tokenizer.json", R"({"model": {"vocab": {"a": 70}}})"}}),
              FailsWith(kInvalidArgument, "71 ids"));
}

TEST_F(CheckpointTest, TheContentHashCoversEveryFileAndNotTheFolder) {
  const Sha256Digest hash = Open()->content_hash();
  EXPECT_EQ(Open()->content_hash(), hash);
  for (const std::string_view name : kModelFileNames) {
    if (name == kConfigFile) continue;
    const auto with = [&](const char* text) { return Open({{std::string(name), text}}); };
    EXPECT_NE(with(R"({"model": {"vocab": {"a": 0}}})")->content_hash(),
              with(R"({"model": {"vocab": {"b": 0}}})")->content_hash())
        << name;
  }
  EXPECT_NE(Checkpoint::WithRandomWeights(TinyModelFiles(spec_))->content_hash(), hash);
  tensors_["model.norm.weight"].bytes[0] ^= 1;
  const Sha256Digest with_one_bit_changed = Open()->content_hash();
  EXPECT_NE(with_one_bit_changed, hash);
  spec_.max_context += 1;
  EXPECT_NE(Open()->content_hash(), with_one_bit_changed);
}

TEST(StoredTensorsTest, RoundsEveryFp16NumberToTheNearestBf16) {
  std::vector<uint16_t> all(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) all[bits] = bits;
  const TempDir folder;
  ASSERT_OK(WriteSafetensors(folder.path() / kSingleWeightsFile,
                             {{"all", {"F16", {256, 256}, BytesOf(all)}}}));
  const StoredTensors stored(*Safetensors::Open(folder.path()));
  std::vector<Bf16> read;
  ASSERT_OK(stored.Read({{"all", TensorKind::kMatrix, 256, 256}, {0, 256}, {0, 256}}, read));
  for (const uint16_t bits : all) {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    float value = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
    if (exponent == 31) value = fraction == 0 ? INFINITY : NAN;
    ASSERT_EQ(read[bits].bits, ToBf16(bits >> 15 != 0 ? -value : value).bits) << bits;
  }
}

}  // namespace
}  // namespace reprise
