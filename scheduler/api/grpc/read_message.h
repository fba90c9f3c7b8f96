// Reads a client's protobuf message in bounded memory. Its size alone is no bound: a field of two
// bytes on the wire can take a hundred once it is parsed.
#pragma once

#include <google/protobuf/message.h>

#include <string_view>

#include "common/base/status.h"

namespace reprise {

// At every depth, known or not. A packed list of numbers is one field.
inline constexpr int kMaxMessageFields = 1 << 19;

// Bytes that are not such a message, or that hold too many fields or an unknown one, are
// INVALID_ARGUMENT. The message's type must not contain itself.
Status ReadMessage(std::string_view bytes, google::protobuf::Message& message);

}  // namespace reprise
