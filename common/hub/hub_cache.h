// One model's folder in the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--OWNER--NAME/blobs/HASH               a file's content
//                      /snapshots/COMMIT/FILE    a link to a blob
//                      /.no_exist/COMMIT/FILE    says that the commit has no such file
//                      /refs/REVISION            the commit that a branch or tag last named
//   .locks/models--OWNER--NAME/HASH.lock         held while a blob is written
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/unique_fd.h"

namespace reprise {

struct HubName {
  // OWNER/NAME or OWNER/NAME@REVISION. Every part of the result is safe to put in a path.
  static StatusOr<HubName> Parse(std::string_view text);

  std::string repository;
  std::string revision;
};

// Each change is atomic, so processes may share the folder. A look or a read that fails is an
// error, and never an answer.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, std::string_view repository);

  std::filesystem::path Snapshot(std::string_view commit) const {
    return folder_ / "snapshots" / commit;
  }
  std::filesystem::path Blob(std::string_view hash) const { return folder_ / "blobs" / hash; }

  // Creates the model's folder, if it is missing, open to its owner alone.
  Status MakePrivate() const;

  StatusOr<std::optional<std::string>> CommitOf(std::string_view revision) const;
  Status SetCommit(std::string_view revision, std::string_view commit) const;

  StatusOr<bool> Has(std::string_view commit, std::string_view file) const;
  // For the holder of the blob's lock.
  Status Link(std::string_view commit, std::string_view file, std::string_view hash) const;

  StatusOr<bool> IsKnownAbsent(std::string_view commit, std::string_view file) const;
  Status MarkAbsent(std::string_view commit, std::string_view file) const;

  // Waits until no other process is writing the blob. The lock lasts as long as the result.
  StatusOr<UniqueFd> LockBlob(std::string_view hash) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace reprise
