#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "common/chat/chat_limits.h"
#include "common/chat/chat_request.h"
#include "common/chat/reply_format.h"
#include "common/chat/template_files.h"
#include "common/chat/template_variables.h"
#include "common/checkpoint/model_files.h"
#include "common/jinja/template.h"
#include "common/text/byte_range.h"

namespace reprise {

struct RenderedChat {
  std::string text;
  std::vector<ByteRange> from_request;  // Ascending and disjoint.
  bool has_read_date = false;
};

// A model's own way of writing a chat as text. Immutable, and so thread-safe.
class ChatTemplate {
 public:
  // Null if the model has no template. One that does not parse is an error naming file and line.
  static StatusOr<std::unique_ptr<ChatTemplate>> Load(const ModelFiles& files,
                                                      const ChatLimits& limits = {});

  ChatTemplate(jinja::Template plain, jinja::Template with_tools, NamedTokens tokens,
               ReplyFormat reply_format, const ChatLimits& limits);

  // A bad message, or a chat that the template rejects, is INVALID_ARGUMENT.
  StatusOr<RenderedChat> Render(const ChatRequest& chat, absl::CivilDay date) const;

  ReplyFormat reply_format() const { return reply_format_; }

 private:
  CallConvention FindCallConvention() const;

  const jinja::Template plain_;
  const jinja::Template with_tools_;
  const NamedTokens tokens_;
  const ReplyFormat reply_format_;
  const ChatLimits limits_;
  const CallConvention convention_;
};

}  // namespace reprise
