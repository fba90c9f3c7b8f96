// It is a zip archive of one folder, with any name. There data.pkl describes the tensors, data/KEY
// holds the bytes of each storage, and byteorder, if it is there, says "little" or "big".
#include "common/checkpoint/torch_file.h"

#include <algorithm>
#include <boost/crc.hpp>

#include "common/base/escape.h"
#include "common/checkpoint/torch_pickle.h"

namespace reprise {
namespace {

constexpr int64_t kLongestPickle = 1 << 20;  // Some 7,000 tensors.
// The older format opens with a pickle of this number.
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

Status CheckIsZip(const RangeReader& read, int64_t file_size) {
  ASSIGN_OR_RETURN(const std::string start, read(0, std::min<int64_t>(file_size, 32)));
  if (start.starts_with(kZipEntrySignature)) return OkStatus();
  if (start.find(kLegacyMagic) == std::string::npos) return DataLoss("torch.save did not write it");
  return Unimplemented("it is in torch.save's legacy format, and only the zip format is supported");
}

Status CheckByteOrder(const RangeReader& read, const ZipEntry& entry) {
  ASSIGN_OR_RETURN(const std::string order, read(entry.offset, std::min<int64_t>(entry.bytes, 8)));
  if (order == "big") return Unimplemented("it is big-endian, which is not supported");
  return order == "little" ? OkStatus() : DataLoss("its byteorder is neither little nor big");
}

StatusOr<std::string> ReadPickle(const RangeReader& read, const ZipEntry& entry) {
  if (entry.bytes > kLongestPickle) {
    return Unimplemented("the pickle has {} bytes, and the limit is {}", entry.bytes,
                         kLongestPickle);
  }
  ASSIGN_OR_RETURN(std::string pickle, read(entry.offset, entry.bytes));
  boost::crc_32_type crc;
  crc.process_bytes(pickle.data(), pickle.size());
  // PyTorch can be told to leave checksums out, and then writes 0.
  if (entry.crc != 0 && entry.crc != crc.checksum()) return DataLoss("the pickle fails its CRC");
  return pickle;
}

}  // namespace

StatusOr<Safetensors::Tensors> ListTorchTensors(const RangeReader& read, int64_t file_size) {
  RETURN_IF_ERROR(CheckIsZip(read, file_size));
  ASSIGN_OR_RETURN(const ZipDirectory directory, ReadZipDirectory(read, file_size));
  ZipDirectory entries;  // By their names within the folder.
  for (const auto& [name, entry] : directory) {
    if (!entries.emplace(name.substr(name.find('/') + 1), entry).second) {
      return DataLoss("the archive has more than one folder");
    }
  }
  if (!entries.contains("data.pkl")) return DataLoss("the archive has no data.pkl");
  if (entries.contains("byteorder")) RETURN_IF_ERROR(CheckByteOrder(read, entries.at("byteorder")));
  ASSIGN_OR_RETURN(const std::string pickle, ReadPickle(read, entries.at("data.pkl")));
  ASSIGN_OR_RETURN(PickledTensors pickled, ParseStateDict(pickle));

  Safetensors::Tensors tensors;
  for (auto& [name, tensor] : pickled) {
    const auto storage = entries.find(fmt::format("data/{}", tensor.storage));
    if (storage == entries.end() || storage->second.bytes != tensor.storage_bytes) {
      return DataLoss("the archive lacks the {} bytes of the storage of {}", tensor.storage_bytes,
                      EscapeControls(name));
    }
    tensor.view.offset += storage->second.offset;
    tensors.emplace(name, std::move(tensor.view));
  }
  return tensors;
}

}  // namespace reprise
