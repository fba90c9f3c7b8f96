// Conversation records as bytes, in the format that docs/kv-tiers.md defines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "worker/kv/conversation_records.h"

namespace reprise {

std::string EncodeRecords(const ConversationRecords& records);

// Oldest first. Stops at a record that is cut short.
std::vector<TurnRecord> DecodeRecords(std::string_view bytes);

}  // namespace reprise
