// Nothing in a model's files says what its template expects, or how the model writes a call. Both
// are found by having the template print a sample chat.
#pragma once

#include <optional>
#include <string_view>

#include "common/chat/template_files.h"
#include "common/chat/template_variables.h"
#include "common/jinja/template.h"
#include "common/reply/reply_format.h"

namespace reprise {

struct TemplateHabits {
  CallConvention convention;
  ReplyFormat reply_format;
  // Null unless the template has marks of reasoning, whatever `reply_format` says.
  const ReasoningFormat* reasoning = nullptr;
};

// `source` is the text of `chat_template`. Unless a format is `given`, that of calls is the first
// whose parser reads back the call that the template prints. Failing that, it is one that the
// prompt tells the model to use.
TemplateHabits FindHabits(const jinja::Template& chat_template, std::string_view source,
                          const NamedTokens& tokens, const std::optional<ReplyFormat>& given);

}  // namespace reprise
