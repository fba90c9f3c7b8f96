// The engine's plain data as messages of worker.proto, and back.
#pragma once

#include <span>

#include "reprise/v1/worker.pb.h"
#include "worker/cache/pool/conversation_records.h"
#include "worker/engine/request.h"
#include "worker/server/worker_parts.h"

namespace reprise {

// Checks only what a Request cannot express or does not hold. The engine checks the rest.
StatusOr<Request> FromWire(const v1::WorkerGenerateRequest& message);

v1::WorkerGenerateResponse PickedMessage(std::span<const Pick> picks, bool with_logprobs);
v1::ConversationRecord ToWire(const TurnRecord& record);
v1::Tier ToWire(Tier tier);
v1::WorkerLoad ToWire(const EngineLoad& load);
// Draws a new boot id.
v1::WorkerDescription Describe(const WorkerFacts& worker);

}  // namespace reprise
