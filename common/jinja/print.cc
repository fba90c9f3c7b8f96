#include "common/jinja/print.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "common/base/json_digits.h"
#include "common/jinja/error.h"
#include "common/jinja/operators.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/unicode.h"

namespace reprise::jinja {
namespace {

std::string FloatRepr(double number) { return std::isnan(number) ? "nan" : DoubleText(number); }

// Appends `text` in quotes. `escape(char32_t)` gives an empty string to keep a character as it is.
template <typename Escape>
void AppendQuoted(const Text& text, std::string_view quote, Escape escape, TextBuilder& out) {
  out.Append(quote);
  text.ForEachRun([&](std::string_view run, Origin origin) {
    size_t written = 0;
    ForEachCharacter(run, [&](std::string_view character) {
      const std::string escaped = escape(Decode(character));
      if (escaped.empty()) return;
      const size_t at = character.data() - run.data();
      out.Append(run.substr(written, at - written), origin);
      out.Append(escaped, origin);
      written = at + character.size();
    });
    out.Append(run.substr(written), origin);
  });
  out.Append(quote);
}

// The escapes that Python and JSON have in common.
std::string ShortEscape(char32_t code, char quote) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  return "";
}

std::string PythonEscape(uint32_t code, char quote) {
  std::string escaped = ShortEscape(code, quote);
  if (!escaped.empty() || IsPrintable(code)) return escaped;
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string JsonEscape(uint32_t code, bool ascii_only) {
  std::string escaped = ShortEscape(code, '"');
  if (!escaped.empty() || (code >= ' ' && (code <= '~' || !ascii_only))) return escaped;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

void AppendRepr(const Value& value, TextBuilder& out);

void AppendTextRepr(const Text& text, TextBuilder& out) {
  const auto has = [&text](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  AppendQuoted(text, quote, [quote](char32_t code) { return PythonEscape(code, quote[0]); }, out);
}

void AppendListRepr(const Value& value, TextBuilder& out) {
  const List& items = value.list();
  if (items.kind() == List::Kind::kGenerator || items.kind() == List::Kind::kRange) {
    Fail("cannot print a {}; pass it through `list`", value.type_name());
  }
  const bool is_tuple = items.kind() == List::Kind::kTuple;
  const bool is_view = !items.is_indexable();
  if (is_view) out.Append(fmt::format("{}(", value.type_name()));
  out.Append(is_tuple ? "(" : "[");
  for (int64_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.Append(", ");
    AppendRepr(items[i], out);
  }
  if (is_tuple && items.size() == 1) out.Append(",");
  out.Append(is_tuple ? ")" : "]");
  if (is_view) out.Append(")");
}

void AppendDictRepr(const Dict& dict, TextBuilder& out) {
  out.Append("{");
  std::string_view separator;
  for (const Dict::Entry& entry : dict) {
    out.Append(std::exchange(separator, ", "));
    AppendRepr(entry.key, out);
    out.Append(": ");
    AppendRepr(entry.value, out);
  }
  out.Append("}");
}

void AppendRepr(const Value& value, TextBuilder& out) {
  if (value.is_text()) return AppendTextRepr(value.text(), out);
  if (value.is_list()) return AppendListRepr(value, out);
  if (value.is_dict()) return AppendDictRepr(value.dict(), out);
  if (value.is_bool()) return out.Append(value.is_true() ? "True" : "False");
  if (value.long_number() != nullptr) return out.Append(value.long_number()->digits);
  if (value.is_integer()) return out.Append(fmt::format("{}", value.integer()));
  if (value.is_float()) return out.Append(FloatRepr(value.number()));
  // Python would print an object's address, which no prompt may depend on.
  if (value.is_object()) return out.Append(fmt::format("<{}>", value.type_name()));
  out.Append(value.type_name());
}

class JsonPrinter {
 public:
  explicit JsonPrinter(const JsonStyle& style) : style_(style) {}

  Text Print(const Value& value) && {
    Append(value, 0);
    return std::move(out_).Build();
  }

 private:
  void Append(const Value& value, int depth) {
    if (value.is_text()) {
      const auto escape = [this](char32_t code) { return JsonEscape(code, style_.ascii_only); };
      AppendQuoted(value.text(), "\"", escape, out_);
    } else if (value.is_dict()) {
      AppendObject(value.dict(), depth);
    } else if (value.is_list() && value.list().kind() <= List::Kind::kTuple) {
      AppendArray(value.list(), depth);
    } else {
      out_.Append(Scalar(value));
    }
  }

  static Text Scalar(const Value& value) {
    value.RequireDefined();
    if (value.is_none()) return Text::Borrow("null");
    if (value.is_bool()) return Text::Borrow(value.is_true() ? "true" : "false");
    if (!value.is_number()) Fail("cannot write a {} as JSON", value.type_name());
    if (value.long_number() != nullptr) return ToRepr(value);
    if (std::isnan(value.number())) return Text::Borrow("NaN");
    if (std::isinf(value.number())) {
      return Text::Borrow(value.number() > 0 ? "Infinity" : "-Infinity");
    }
    return ToRepr(value);
  }

  void AppendArray(const List& items, int depth) {
    out_.Append("[");
    for (int64_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      Append(items[i], depth + 1);
    }
    if (items.size() > 0) BreakLine(depth);
    out_.Append("]");
  }

  void AppendObject(const Dict& dict, int depth) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [](const Dict::Entry* left, const Dict::Entry* right) {
        return Less(left->key, right->key);
      });
    }
    out_.Append("{");
    for (const Dict::Entry* entry : entries) {
      if (entry != entries.front()) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      Append(entry->key.is_text() ? entry->key : Scalar(entry->key), depth + 1);
      out_.Append(style_.key_separator);
      Append(entry->value, depth + 1);
    }
    if (!entries.empty()) BreakLine(depth);
    out_.Append("}");
  }

  void BreakLine(int depth) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < depth; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder out_;
};

}  // namespace

Text ToText(const Value& value) {
  if (value.is_text()) return value.text();
  return value.is_undefined() ? Text() : ToRepr(value);
}

Text ToRepr(const Value& value) {
  TextBuilder out;
  AppendRepr(value, out);
  return std::move(out).Build();
}

Text ToJson(const Value& value, const JsonStyle& style) { return JsonPrinter(style).Print(value); }

}  // namespace reprise::jinja
