#include "common/grammar/string_formats.h"

#include <functional>
#include <map>
#include <string>

namespace reprise::grammar {
namespace {

std::string Date() {
  const std::string fourth = "0[48]|[2468][048]|[13579][26]";
  return R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))"
         R"(|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d()" +
         fourth + ")|(" + fourth + ")00)-02-29)";
}

// Eight groups, or fewer around one "::".
std::string Ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return most == 0 ? "" : fmt::format("({0}(:{0}){{{1},{2}}})", group, least - 1, most - 1);
  };
  std::string forms = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    forms += "|" + groups(before, before) + "::" + groups(1, 7 - before) + (before < 7 ? "?" : "");
  }
  return forms;
}

// What may still be the scheme or the authority.
Part AddUriHead(Grammar& parts) {
  const auto none_of = [&](std::string_view ends) {
    return parts.Repeat(parts.Characters(~CharacterSet::Of(ends)), 0);
  };
  const auto after_slash = [&](Part rest) {
    return parts.Optional(parts.Sequence({parts.Text("/"), rest}));
  };
  return parts.Sequence(
      {none_of(":/?#"), parts.Optional(parts.Text(":")), after_slash(after_slash(none_of("/?#")))});
}

std::map<std::string, Pattern, std::less<>> ParseFormats() {
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,48}[A-Za-z0-9])?";
  const std::string hostname = label + "(\\." + label + "){0,4}";
  const std::string email =
      R"([\w%+'-]+(\.[\w%+'-]+)*@([A-Za-z0-9]+(-+[A-Za-z0-9]+)*\.)+[A-Za-z]{2,})";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const auto in_uri = [](const std::string& more) {
    return R"(([\w.~!$&'()*+,;=)" + more + "-]|%[0-9A-Fa-f]{2})";
  };
  const std::string scheme = "[A-Za-z][A-Za-z0-9+.-]*:";
  const std::string path = "(/" + in_uri(":@/") + "*)?";
  const std::string from_host = R"(//([\w.~:-]+@)?[\w.~-]*(:\d+)?)" + path;
  const std::string from_path = "/?" + in_uri(":@") + in_uri(":@/") + "*";
  const std::string query = "(\\?" + in_uri(":@/?") + "*)?(#" + in_uri(":@/?") + "*)?";
  const std::string uri = scheme + "(" + from_host + "|" + from_path + ")" + query;
  const std::string reference = uri + "|" + in_uri("@") + "*" + "(/(" + in_uri(":@") +
                                in_uri(":@/") + "*)?)?" + query + "|" + from_host + query;
  const std::map<std::string, std::string> sources = {
      {"date", Date()},
      {"time", time},
      {"date-time", Date() + "T" + time},
      {"duration",
       R"(P(\d+W|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" + clock + ")"},
      {"email", email},
      {"idn-email", email},
      {"hostname", hostname},
      {"ipv4", octet + "(\\." + octet + "){3}"},
      {"ipv6", Ipv6()},
      {"uri", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"uuid4",
       "[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-4[0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}"},
      {"json-pointer", "(/([^~]|~[01])*)?"},
  };
  std::map<std::string, Pattern, std::less<>> formats;
  Budget budget(kBuildingSteps);
  for (const auto& [name, source] : sources) {
    formats[name] = Pattern::Parse(source, Pattern::Extent::kWholeText, budget).value();
  }
  for (const char* name : {"uri", "iri", "uri-reference", "iri-reference"}) {
    formats[name].head = AddUriHead(formats[name].parts);
  }
  return formats;
}

}  // namespace

StatusOr<const Pattern*> FindStringFormat(std::string_view name) {
  static const auto formats = ParseFormats();
  if (const auto found = formats.find(name); found != formats.end()) return &found->second;
  for (const std::string_view other :
       {"idn-hostname", "regex", "relative-json-pointer", "uri-template"}) {
    if (name == other) return InvalidArgument("is \"{}\", which is not supported", name);
  }
  return nullptr;
}

}  // namespace reprise::grammar
