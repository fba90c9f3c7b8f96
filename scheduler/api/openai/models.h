#pragma once

#include <cstdint>
#include <string_view>

#include "common/net/http/message.h"
#include "reprise/v1/inference.pb.h"

namespace reprise::openai {

// The model called `only_name`, or the list of all if that is empty.
http::Response DescribeModels(const v1::ListModelsResponse& served, std::string_view only_name,
                              int64_t created_unix_seconds);

}  // namespace reprise::openai
