// From what a client asks for to what a worker is told. Every error is INVALID_ARGUMENT, and names
// the field and its value.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/reply_plan.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/served_model.h"
#include "scheduler/receipts/receipt.h"

namespace reprise {

inline constexpr int kMostTopLogprobs = 20;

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

ReplyReading ReadingOf(const v1::GenerateRequest& request, const ReplyPlan& plan);

// At least one id, each of which the model has.
StatusOr<std::vector<TokenId>> IdsOf(const v1::Continuation& continuation, const ServedModel& model,
                                     int max_context);

// With its special tokens. Empty if the model has no tokenizer.
std::string TextOfPrompt(const v1::WorkerGenerateRequest& resolved, const ServedModel& model);

}  // namespace reprise
