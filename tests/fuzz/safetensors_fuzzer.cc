// The input is a whole file, or if it starts with a brace, a header or an index. The tensors of a
// file that opens cover its data exactly, and reading one gives the bytes that lie there.
#include "common/checkpoint/safetensors.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/safetensors_file.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

constexpr std::string_view kData = "Twenty-four bytes of it.";

void CheckTensors(const Safetensors& weights, std::string_view file) {
  uint64_t header_bytes = 0;
  file.copy(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
  std::vector<int> readers(file.size());
  for (const auto& [name, tensor] : weights.tensors()) {
    std::string bytes(tensor.bytes, '\0');
    REPRISE_CHECK(weights.Read(tensor, 0, std::as_writable_bytes(std::span(bytes))).ok());
    REPRISE_CHECK(bytes == file.substr(tensor.offset, tensor.bytes));
    for (int64_t i = 0; i < tensor.bytes; ++i) ++readers.at(tensor.offset + i);

    unsigned __int128 elements = 1;
    for (const int64_t size : tensor.shape) elements *= size;
    if (tensor.dtype == "BF16") REPRISE_CHECK(2 * elements == bytes.size());
  }
  for (size_t i = 0; i < file.size(); ++i) {
    REPRISE_CHECK(readers[i] == (i >= sizeof header_bytes + header_bytes ? 1 : 0));
  }
}

// An index names only files of its own folder.
void CheckIndex(const std::filesystem::path& folder, std::string_view text) {
  REPRISE_CHECK(WriteFileAtomically(folder / "index", text).ok());
  const StatusOr<WeightsIndex> index = ReadWeightsIndex(folder / "index");
  if (IsRefusal(index.status(), {absl::StatusCode::kDataLoss})) return;
  for (const auto& [tensor, file] : *index) {
    const std::filesystem::path path = (folder / file.c_str()).lexically_normal();
    REPRISE_CHECK(path.parent_path() == folder.lexically_normal() && path.filename() == file);
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  static const TempDir folder;
  std::string file(input);
  if (input.starts_with('{')) {
    CheckIndex(folder.path(), input);
    file = SafetensorsBytes(file, std::string(kData));
  }
  REPRISE_CHECK(WriteFileAtomically(folder.path() / kSingleWeightsFile, file).ok());
  const StatusOr<Safetensors> weights = Safetensors::Open(folder.path());
  if (!IsRefusal(weights.status(), {absl::StatusCode::kDataLoss})) CheckTensors(*weights, file);
}

}  // namespace reprise
