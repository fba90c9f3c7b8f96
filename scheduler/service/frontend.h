#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/status.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/request/reply_stream.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

class Discovery;
struct RequestPath;

// The Inference service without a transport: gRPC and HTTP are thin shells over it, and
// inference.proto documents its messages and errors. A refusal may carry a RetryDelayOf.
//
// Thread-safe, and no method blocks. A callback runs exactly once, on any thread, possibly before
// the method returns, and must not block.
class Frontend {
 public:
  template <typename T>
  using Callback = std::function<void(StatusOr<T>)>;

  // The references must outlive it.
  Frontend(const RequestPath& path, const Discovery& discovery)
      : path_(path), discovery_(discovery) {}

  // Every error comes through the stream; those that can be known early come in place of `start`.
  // `on_stalled` runs at most once, if the client stops reading for --stall-timeout: the transport
  // should then close the call. It may run just after the transport has finished with the stream.
  std::shared_ptr<ReplyStream> Generate(const Caller& caller, v1::GenerateRequest request,
                                        std::function<void()> on_stalled);

  // These two return what cancels the call. Calling that after `done` is harmless.
  std::function<void()> Score(const Caller& caller, v1::ScoreRequest request,
                              Callback<v1::ScoreResponse> done);
  std::function<void()> Replay(const Caller& caller, v1::ReplayRequest request,
                               Callback<v1::ReplayResponse> done);

  void Tokenize(const Caller& caller, v1::TokenizeRequest request,
                Callback<v1::TokenizeResponse> done);
  void Detokenize(const Caller& caller, v1::DetokenizeRequest request,
                  Callback<v1::DetokenizeResponse> done);

  // Logs and counts a call that a dialect refuses by itself.
  void NoteRefusal(const Caller& caller, const Status& error) const;

  v1::ListModelsResponse ListModels(const Caller& caller) const;
  // Whether workers of the model and fingerprint on which a reply has started have a prefix cache.
  bool CachesPrompts(const v1::Start& start) const;

  StatusOr<v1::GetConversationResponse> GetConversation(const Caller& caller,
                                                        const std::string& conversation_id) const;
  void DeleteConversation(const Caller& caller, const std::string& conversation_id,
                          Callback<v1::DeleteConversationResponse> done);

 private:
  const RequestPath& path_;
  const Discovery& discovery_;
};

}  // namespace reprise
