// Safetensors files and their hashes.
#include <fcntl.h>

#include <fstream>

#include "common/base/sha256.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/safetensors.h"
#include "tests/support/safetensors_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::Key;
using enum absl::StatusCode;

class WeightFilesTest : public ::testing::Test {
 protected:
  std::filesystem::path Path(std::string_view name) const { return folder_.path() / name; }
  StatusOr<Safetensors> Open() const { return Safetensors::Open(folder_.path()); }

  StatusOr<Safetensors> OpenSingle(const std::string& content) const {
    RETURN_IF_ERROR(WriteFileAtomically(Path(kSingleWeightsFile), content));
    return Open();
  }

  void WriteIndex(std::string_view map) const {
    ASSERT_OK(
        WriteFileAtomically(Path(kWeightsIndexFile), fmt::format(R"({{"weight_map": {}}})", map)));
  }

  void WriteShards() const {
    ASSERT_OK(WriteSafetensors(Path("one.safetensors"), {{"a", {"BF16", {2}, "aaAA"}}}));
    ASSERT_OK(WriteSafetensors(Path("two.safetensors"),
                               {{"a", {"BF16", {1}, "zz"}}, {"b", {"F32", {1, 2}, "bbbbBBBB"}}}));
    WriteIndex(R"({"a": "one.safetensors", "b": "two.safetensors"})");
  }

  TempDir folder_;
};

StatusOr<std::string> ReadBytes(const Safetensors& files, const std::string& name, int offset) {
  const StoredTensor& tensor = files.tensors().at(name);
  std::string bytes(tensor.bytes - offset, '\0');
  RETURN_IF_ERROR(files.Read(tensor, offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

TEST_F(WeightFilesTest, TakesEachTensorFromWhereTheIndexSaysAndIgnoresOtherFiles) {
  WriteShards();
  ASSERT_OK(WriteSafetensors(Path(kSingleWeightsFile), {{"stray", {"BF16", {1}, "ss"}}}));
  ASSERT_OK_AND_ASSIGN(const Safetensors files, Open());
  EXPECT_THAT(files.tensors(), ElementsAre(Key("a"), Key("b")));
  EXPECT_EQ(*ReadBytes(files, "a", 0), "aaAA");
  EXPECT_EQ(*ReadBytes(files, "b", 4), "BBBB");
}

TEST_F(WeightFilesTest, NamesWhatIsMissing) {
  EXPECT_THAT(Open(), FailsWith(kNotFound, "model.safetensors"));
  WriteShards();
  remove(Path("two.safetensors"));
  EXPECT_THAT(Open(), FailsWith(kNotFound, "two.safetensors"));
  WriteIndex(R"({"c": "one.safetensors"})");
  EXPECT_THAT(Open(), FailsWith(kDataLoss, "one.safetensors lacks c"));
  for (const char* map : {R"({"a": "../one.safetensors"})", R"({"a": 1})", "[]", "{"}) {
    WriteIndex(map);
    EXPECT_THAT(Open(), FailsWith(kDataLoss, "index.json")) << map;
  }
}

TEST_F(WeightFilesTest, NamesAShardCutAtAnyLengthBeforeOrAfterItIsOpened) {
  WriteShards();
  ASSERT_OK_AND_ASSIGN(const Safetensors opened, Open());
  for (uintmax_t size = file_size(Path("two.safetensors")); size-- > 0;) {
    resize_file(Path("two.safetensors"), size);
    ASSERT_THAT(Open(), FailsWith(kDataLoss, "two.safetensors")) << size;
    ASSERT_THAT(Open(), FailsWith(kDataLoss, "truncated")) << size;
  }
  EXPECT_THAT(ReadBytes(opened, "b", 0), FailsWith(kDataLoss, "two.safetensors is truncated"));
}

TEST_F(WeightFilesTest, RefusesMalformedHeaders) {
  const auto entry = [](const char* shape, const char* offsets) {
    return fmt::format(R"({{"dtype": "BF16", "shape": {}, "data_offsets": {}}})", shape, offsets);
  };
  const auto single = [&](const char* shape, const char* offsets) {
    return fmt::format(R"({{"a": {}}})", entry(shape, offsets));
  };
  EXPECT_OK(OpenSingle(SafetensorsBytes(single("[2]", "[0, 4]"), "data")));
  for (const std::string& header : std::vector<std::string>{
           "", "[]", "{}", R"({"a": 1})", R"({"a": {"dtype": 1}})", std::string(100'000, '['),
           single("[3]", "[0, 4]"), single("[-2]", "[0, 4]"), single("[2.0]", "[0, 4]"),
           single("2", "[0, 4]"), single("[2]", "[4, 0]"), single("[2]", "[0]"),
           single("[1]", "[2, 4]"), single("[1]", "[0, 2]"),
           single("[2]", "[18446744073709551612, 0]"),
           single("[2, 4294967297, 4294967295, 4294967297, 4294967295]", "[0, 4]"),
           fmt::format(R"({{"a": {0}, "b": {0}}})", entry("[2]", "[0, 4]"))}) {
    EXPECT_THAT(OpenSingle(SafetensorsBytes(header, "data")),
                FailsWith(kDataLoss, "model.safetensors"))
        << header.substr(0, 200);
  }
  EXPECT_THAT(OpenSingle(std::string(64, '\xFF')), FailsWith(kDataLoss, "not safetensors"));
  EXPECT_THAT(OpenSingle("version 1\noid sha256:0\n"), FailsWith(kDataLoss, "git lfs pull"));
}

TEST_F(WeightFilesTest, ChecksTheSizesOfIndicesAndMasks) {
  const auto open = [&](const char* dtype, int size) {
    return OpenSingle(SafetensorsBytes(
        fmt::format(R"({{"a": {{"dtype": "{}", "shape": [{}], "data_offsets": [0, 8]}}}})", dtype,
                    size),
        "12345678"));
  };
  EXPECT_OK(open("I64", 1));
  EXPECT_OK(open("BOOL", 8));
  EXPECT_THAT(open("I64", 2), FailsWith(kDataLoss, "makes no sense"));
  EXPECT_THAT(open("BOOL", 1), FailsWith(kDataLoss, "makes no sense"));
}

TEST_F(WeightFilesTest, ReadsHashesAndWatchesTheFilesThatItAdopts) {
  WriteShards();
  ASSERT_OK(
      WriteSafetensors(Path("own"), {{"a", {"U8", {1}, "x"}}, {"draft.b", {"U8", {1}, "y"}}}));
  ASSERT_OK_AND_ASSIGN(Safetensors files, Safetensors::OpenFile(Path("own")));
  ASSERT_OK_AND_ASSIGN(Safetensors drafter, Safetensors::OpenDrafter(folder_.path()));
  files.Adopt(std::move(drafter), "draft.");
  EXPECT_THAT(files.tensors(), ElementsAre(Key("a"), Key("draft.a"), Key("draft.b")));
  EXPECT_EQ(*ReadBytes(files, "a", 0), "x");
  EXPECT_EQ(*ReadBytes(files, "draft.a", 0), "aaAA");
  EXPECT_EQ(*ReadBytes(files, "draft.b", 4), "BBBB");

  const std::filesystem::path shard = Path("two.safetensors");
  EXPECT_EQ(*files.Hash(files.tensors().at("draft.b").file, {}), *HashFile(shard));
  ASSERT_OK(files.CheckUnchanged());
  last_write_time(shard, last_write_time(shard) + std::chrono::seconds(1));
  EXPECT_THAT(files.CheckUnchanged(), FailsWith(kFailedPrecondition, "two.safetensors changed"));
}

TEST_F(WeightFilesTest, OnlyADrafterWithNoSafetensorsIsReadFromATorchFile) {
  const auto open_drafter = [&] { return Safetensors::OpenDrafter(folder_.path()); };
  EXPECT_THAT(open_drafter(), FailsWith(kNotFound, "pytorch_model.bin"));
  ASSERT_OK(WriteFileAtomically(Path(kTorchWeightsFile), "something else"));
  EXPECT_THAT(open_drafter(), FailsWith(kDataLoss, "pytorch_model.bin: torch.save did not"));
  EXPECT_THAT(Open(), FailsWith(kNotFound, "model.safetensors"));
  ASSERT_OK(WriteSafetensors(Path(kSingleWeightsFile), {{"a", {"U8", {1}, "x"}}}));
  EXPECT_OK(open_drafter());
  WriteIndex(R"({"a": "pytorch_model.bin"})");
  EXPECT_THAT(Open(), FailsWith(kDataLoss, "not safetensors"));
}

StatusOr<std::string> Recall(const std::filesystem::path& file,
                             const std::filesystem::path& notes) {
  return RecallOrHashFile(UniqueFd(open(file.c_str(), O_RDONLY | O_CLOEXEC)), file, notes);
}

TEST_F(WeightFilesTest, RecallsAHashUntilTheFileChanges) {
  const std::filesystem::path file = Path("large");
  const std::string content(16 << 20, 'w');
  ASSERT_OK(WriteFileAtomically(file, content));
  const std::string hash = ToHex(Sha256().Add(content).Finish());
  EXPECT_EQ(*Recall(file, Path("notes")), hash);

  // A forged note shows that the file is not read again.
  const std::filesystem::path note = *std::filesystem::directory_iterator(Path("notes"));
  std::string text = *ReadFile(note);
  const std::string forged(64, 'f');
  ASSERT_OK(WriteFileAtomically(note, text.replace(text.find(hash), 64, forged)));
  EXPECT_EQ(*Recall(file, Path("notes")), forged);

  // Changed in place, with its size and modification time as they were.
  const auto modified = last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out).put('x');
  last_write_time(file, modified);
  EXPECT_NE(*HashFile(file), hash);
  EXPECT_EQ(*Recall(file, Path("notes")), *HashFile(file));
  EXPECT_EQ(*Recall(file, file / "cannot be made"), *HashFile(file));
}

TEST_F(WeightFilesTest, TheNameOfABlobIsNoProofOfItsHash) {
  const std::string name(64, 'a');
  create_directory(Path("blobs"));
  ASSERT_OK(WriteFileAtomically(Path("blobs") / name, "weights"));
  create_symlink(Path("blobs") / name, Path("link"));
  EXPECT_EQ(*Recall(Path("link"), {}), ToHex(Sha256().Add("weights").Finish()));
}

TEST_F(WeightFilesTest, BelievesNoNoteThatAnotherUserCouldHaveWritten) {
  using std::filesystem::perms;
  const std::filesystem::path file = Path("large");
  ASSERT_OK(WriteFileAtomically(file, std::string(16 << 20, 'w')));
  create_directory(Path("notes"));
  permissions(Path("notes"), perms::all);
  const std::string hash = *Recall(file, Path("notes"));
  const std::filesystem::path note = *std::filesystem::directory_iterator(Path("notes"));
  EXPECT_EQ(status(Path("notes")).permissions(), perms::owner_all);
  EXPECT_EQ(status(note).permissions(), perms::owner_read | perms::owner_write);

  std::string forged = *ReadFile(note);
  forged.replace(forged.find(hash), 64, std::string(64, 'f'));
  ASSERT_OK(WriteFileAtomically(note, forged));
  permissions(note, perms::all);
  EXPECT_EQ(*Recall(file, Path("notes")), hash);

  ASSERT_OK(WriteFileAtomically(Path("elsewhere"), forged));
  std::filesystem::remove(note);
  create_symlink(Path("elsewhere"), note);
  EXPECT_EQ(*Recall(file, Path("notes")), hash);

  if (geteuid() != 0) return;  // Only root can give a file away.
  for (const std::filesystem::path& given : {note, Path("notes")}) {
    ASSERT_OK(WriteFileAtomically(note, forged));
    ASSERT_EQ(chown(given.c_str(), 1, 1), 0);
    EXPECT_EQ(*Recall(file, Path("notes")), hash);
  }
}

TEST_F(WeightFilesTest, HashesWhatItReadsAndNoticesAWrite) {
  const std::filesystem::path file = Path("model.safetensors");
  ASSERT_OK(WriteSafetensors(file, {{"a", {"U8", {1}, "x"}}}));
  const std::string hash = *HashFile(file);
  ASSERT_OK_AND_ASSIGN(const Safetensors files, Safetensors::Open(file.parent_path()));
  std::filesystem::rename(file, Path("moved"));
  ASSERT_OK(WriteFileAtomically(file, "another"));
  EXPECT_EQ(*files.Hash(0, {}), hash);
  ASSERT_OK(files.CheckUnchanged());
  last_write_time(Path("moved"), last_write_time(Path("moved")) + std::chrono::seconds(1));
  EXPECT_THAT(files.CheckUnchanged(), FailsWith(absl::StatusCode::kFailedPrecondition, "changed"));
}

}  // namespace
}  // namespace reprise
