// Inference.Score and Inference.Replay, which run as Generations whose streams are read here.
#pragma once

#include <functional>

#include "reprise/v1/inference.pb.h"
#include "scheduler/service/frontend.h"

namespace reprise {

// The references outlive the call. Each returns what cancels it.
std::function<void()> StartScore(const RequestPath& path, const Frontend& frontend, Caller caller,
                                 v1::ScoreRequest request,
                                 Frontend::Callback<v1::ScoreResponse> done);
std::function<void()> StartReplay(const RequestPath& path, Caller caller, v1::ReplayRequest request,
                                  Frontend::Callback<v1::ReplayResponse> done);

}  // namespace reprise
