// From what a client asks for to what a worker is told. Every error is INVALID_ARGUMENT, and names
// the field and its value.
#pragma once

#include <span>
#include <string_view>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/reply_plan.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/served_model.h"

namespace reprise {

// Checks what can be checked without knowing the model.
Status CheckRequest(const v1::GenerateRequest& request, const RequestLimits& limits);

// For a conversation id, a salt and the like.
Status CheckName(std::string_view field, std::string_view value);

// Takes a request that has passed CheckRequest, with its prompt and plan. Fills in the model's
// defaults, and draws a seed if there is none. Leaves unset the fields that name the caller, the
// request and the worker.
StatusOr<v1::WorkerGenerateRequest> ResolveRequest(const v1::GenerateRequest& request,
                                                   std::span<const TokenId> prompt,
                                                   const ReplyPlan& plan, const ServedModel& model,
                                                   int max_context);

}  // namespace reprise
