#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "common/chat/chat_options.h"
#include "common/chat/chat_request.h"
#include "common/chat/template_files.h"
#include "common/chat/template_habits.h"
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
                                                      const ChatOptions& options = {});

  ChatTemplate(jinja::Template plain, jinja::Template with_tools, NamedTokens tokens,
               const TemplateHabits& habits, const ChatOptions& options);

  // A bad message, or a chat that the template rejects, is INVALID_ARGUMENT.
  StatusOr<RenderedChat> Render(const ChatRequest& chat, absl::CivilDay date) const;

  // `reply_format().calls->name` names the format of its tool calls, if that is known.
  ReplyFormat reply_format() const { return habits_.reply_format; }
  const TemplateHabits& habits() const { return habits_; }

 private:
  StatusOr<RenderedChat> RenderWhole(const ChatRequest& chat, absl::CivilDay date) const;

  const jinja::Template plain_;
  const jinja::Template with_tools_;
  const NamedTokens tokens_;
  const TemplateHabits habits_;
  const ChatOptions options_;
};

}  // namespace reprise
