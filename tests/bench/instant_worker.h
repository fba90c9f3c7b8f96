#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/cache/chunk_key.h"
#include "common/checkpoint/model_files.h"
#include "reprise/v1/worker.grpc.pb.h"

namespace reprise {

// The clock in microseconds, wrapped so that it fits a token id.
inline constexpr int kStampRange = 1 << 30;
inline TokenId TimeStamp() {
  return static_cast<TokenId>(absl::ToUnixMicros(absl::Now()) % kStampRange);
}

// A worker that speaks the real protocol and computes nothing. A reply's first token comes at once
// and the rest one `step` apart, and each token's id is the TimeStamp of its sending. It reports
// the chunks and the records of its latest conversations. For one watcher; a thread serves each
// call.
class InstantWorker final : public v1::Worker::Service {
 public:
  InstantWorker(ModelFiles files, int slots, absl::Duration step)
      : files_(std::move(files)), slots_(slots), step_(step) {}

  grpc::Status Generate(grpc::ServerContext*, const v1::WorkerGenerateRequest* request,
                        grpc::ServerWriter<v1::WorkerGenerateResponse>* writer) override {
    v1::WorkerGenerateResponse response;
    response.mutable_admitted();
    writer->Write(response);
    v1::GeneratedToken& token = *response.mutable_picked()->add_tokens();
    const absl::Time began = absl::Now();
    for (int i = 0; i < request->max_tokens(); ++i) {
      absl::SleepFor(began + i * step_ - absl::Now());
      token.set_id(TimeStamp());
      if (!writer->Write(response)) return grpc::Status::CANCELLED;
    }
    if (!request->conversation_id().empty()) Remember(*request);
    response.mutable_finished();
    writer->WriteLast(response, {});
    return grpc::Status::OK;
  }

  grpc::Status Watch(grpc::ServerContext*, const v1::WatchRequest*,
                     grpc::ServerWriter<v1::WatchResponse>* writer) override {
    v1::WatchResponse message;
    v1::WorkerDescription& description = *message.mutable_description();
    description.set_model("instant");
    description.set_fingerprint(kFingerprint);
    description.set_chunk_tokens(kChunkTokens);
    description.set_prefix_cache(true);
    description.set_vocabulary(kStampRange);
    description.set_max_context(1 << 17);
    description.set_slots(slots_);
    description.set_kv_capacity_tokens(1 << 20);
    for (uint64_t sequence = 1; writer->Write(message); ++sequence) {
      absl::SleepFor(absl::Milliseconds(20));
      absl::MutexLock lock(&mutex_);
      message = std::exchange(changes_, {});
      message.set_sequence(sequence);
    }
    return grpc::Status::OK;
  }

  grpc::Status GetModelFiles(grpc::ServerContext*, const v1::GetModelFilesRequest*,
                             grpc::ServerWriter<v1::GetModelFilesResponse>* writer) override {
    v1::GetModelFilesResponse file;
    file.set_fingerprint(kFingerprint);
    for (const auto& [name, content] : files_.contents()) {
      file.set_name(name);
      file.set_content(content);
      writer->Write(file);
    }
    return grpc::Status::OK;
  }

 private:
  static constexpr char kFingerprint[] = "instant";
  static constexpr int kChunkTokens = 64;
  static constexpr size_t kConversationsCached = 4096;

  // Never forgets a record, so that the scheduler's own bound is what is measured.
  void Remember(const v1::WorkerGenerateRequest& request) {
    const std::vector<ChunkKey> keys = ChunkKeys(
        RootKey(kFingerprint, kChunkTokens, request.tenant(), request.cache_salt()),
        {request.prompt().data(), static_cast<size_t>(request.prompt_size())}, kChunkTokens);
    v1::Chunks chunks;
    chunks.set_tier(v1::TIER_DEVICE);
    chunks.set_keys(keys.data(), keys.size() * sizeof(ChunkKey));

    absl::MutexLock lock(&mutex_);
    *changes_.add_events()->mutable_stored() = cached_.emplace_back(std::move(chunks));
    if (cached_.size() > kConversationsCached) {
      *changes_.add_events()->mutable_dropped() = std::move(cached_.front());
      cached_.pop_front();
    }
    v1::ConversationRecord& record = *changes_.add_events()->mutable_recorded();
    record.set_tenant(request.tenant());
    record.set_conversation_id(request.conversation_id());
  }

  const ModelFiles files_;
  const int slots_;
  const absl::Duration step_;
  absl::Mutex mutex_;
  std::deque<v1::Chunks> cached_ ABSL_GUARDED_BY(mutex_);
  v1::WatchResponse changes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
