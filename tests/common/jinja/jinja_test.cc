// What Jinja2 cannot judge: origins, limits, and the wording of errors. test_jinja.py compares
// everything else with Jinja2.
#include <string>
#include <thread>
#include <vector>

#include "common/jinja/template.h"
#include "tests/support/status_matchers.h"

namespace reprise::jinja {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// Renders with `x` from the request, and shows the request's bytes between « and ».
StatusOr<std::string> Marked(std::string_view source, std::string_view x = "",
                             const Limits& limits = {}) {
  ASSIGN_OR_RETURN(const Template parsed, Template::Parse(source));
  Dict variables;
  variables.Set("x", Text::Borrow(x, Origin::kRequest));
  ASSIGN_OR_RETURN(const Text text, parsed.Render(variables, absl::CivilDay(2031, 2, 3), limits));
  std::string marked;
  text.ForEachRun([&](std::string_view run, Origin origin) {
    marked += origin == Origin::kRequest ? fmt::format("«{}»", run) : std::string(run);
  });
  return marked;
}

std::string Repeated(std::string_view part, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += part;
  return text;
}

TEST(OriginTest, FollowsEveryByteThroughEveryOperation) {
  const struct {
    std::string_view source, x, expected;
  } cases[] = {
      {"<{{ x }}>", "a", "<«a»>"},
      {"{{ '<' + x + '>' ~ x ~ 1 }}", "a", "<«a»>«a»1"},
      {"{{ ('<' + x + '>')[2:] }}", "éb", "«b»>"},
      {"{{ ('<' + x + '>')[::-1] }}", "éb", ">«bé»<"},
      {"{{ ('<' + x)[-1] }}{{ ('<' + x)[0] }}", "é", "«é»<"},
      {"{{ ('<' + x + '>').split(',') | join(';') }}", "a,b", "<«a»;«b»>"},
      {"{{ ('<' + x + '>').rsplit() | join(x) }}", "a b", "<«aa bb»>"},
      {"{{ ('<' + x).splitlines()[0] }}", "a\nb", "<«a»"},
      {"{{ (' <' + x) | trim }}", "a ", "<«a»"},
      {"{{ ('<' + x).replace('b', 'B') }}", "abc", "<«a»B«c»"},
      {"{{ '<b>' | replace('b', x) }}", "a", "<«a»>"},
      {"{{ x.partition('<s>') | join }}", "a<s>b", "«a<s>b»"},
      {"{{ ('t' + x) | upper }}{{ ('t' + x).title() }}", "ßa", "T«SSA»T«ßa»"},
      {"{{ ('<' + x) * 2 }}", "a", "<«a»<«a»"},
      {"{{ {x: ['t', x]} | tojson }}", "a\n", R"({"«a\n»": ["t", "«a\n»"]})"},
      {"{{ [1] | tojson(indent=x) }}", "a", "[\n«a»1\n]"},
      {"{{ [x, 't'] }}", "a\t", R"(['«a\t»', 't'])"},
      {"{{ '<%s>' % x }}{{ '<{}>'.format(x) }}", "a", "<«a»><«a»>"},
      {"{{ x % 't' }}{{ x.format('t') }}", "%s{}", "t«{}%s»t"},
      {"{{ x | indent(1) }}", "a\nb", "«a»\n «b»"},
      {"{{ x | e }}", "<", "«&lt;»"},
      {"{{ strftime_now('%Y' + x) }}", "%m", "2031«02»"},
      {"{% for c in '<' + x %}{{ c }}.{% endfor %}", "ab", "<.«a».«b»."},
      {"{% set y %}<{{ x }}>{% endset %}{{ y[1:] }}", "a", "«a»>"},
      {"{% macro m(v) %}<{{ v }}>{% endmacro %}{{ m(x) | lower }}", "A", "<«a»>"},
      {"{{ '<' + x + '>' }}", "", "<>"},
  };
  for (const auto& [source, x, expected] : cases) {
    ASSERT_OK_AND_ASSIGN(const std::string marked, Marked(source, x));
    EXPECT_EQ(marked, expected) << source;
  }
}

TEST(OriginTest, AppendingInPlaceLeavesEarlierStringsAlone) {
  EXPECT_EQ(Marked("{% set a = '<' + x %}{% set b = a + x %}{% set c = a + '>' %}"
                   "{{ a }} {{ b }} {{ c }} {{ b + b }} {{ c + c }}",
                   "a")
                .value(),
            "<«a» <«aa» <«a»> <«aa»<«aa» <«a»><«a»>");
}

TEST(SyntaxTest, ErrorsNameTheLineAndTheCause) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"a\n{% include 'b' %}", "line 2: the tag 'include' is not supported"},
      {"\r\n\r\n{{ x | wordwrap }}", "line 3: the filter 'wordwrap' is not supported"},
      {"{% if false %}\n{{ x is prime }}{% endif %}", "line 2: the test 'prime' is not supported"},
      {"{% if x %}\na\nb", "line 3: expected 'endif', not the end of the template"},
      {"{% if x %}\n{% endfor %}", "line 2: unexpected 'endfor'"},
      {"{#\n\n#}{{ 1 + }}", "line 3: expected an expression, not '}}'"},
      {"{{ 'a\nb' ? }}", "line 2: unexpected character '?'"},
      {"\n{{ 'a }}\n\n", "line 2: a string is not closed"},
      {"{{ '\\u12' }}", "line 1: a string has a bad escape sequence"},
      {"\n{# a", "line 2: a comment is not closed"},
      {"{% raw %}", "line 1: 'raw' has no 'endraw'"},
      {"{{ x", "line 1: expected '}}', not the end of the template"},
      {"{% break %}", "line 1: 'break' is outside a loop"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(Template::Parse(source), FailsWith(kInvalid, message)) << source;
  }
}

TEST(SyntaxTest, EveryPrefixOfATemplateParsesOrFails) {
  const std::string source =
      "{%- macro m(a, b='\\x41\\n') %}{{ {'k': [a, (b,)]}['k'][::-1] | tojson }}{% endmacro -%}"
      "{# c #}{% raw %}{{{% endraw %}{% for k, v in x if k is not none %}{{ 1.5e3 }}{% endfor %}";
  ASSERT_OK(Template::Parse(source));
  int failures = 0;
  for (size_t size = 0; size < source.size(); ++size) {
    failures += !Template::Parse(source.substr(0, size)).ok();
  }
  EXPECT_GT(failures, 150);
}

TEST(RenderTest, ErrorsNameTheLineAndTheCause) {
  EXPECT_THAT(Marked("\n{{ raise_exception('no ' + x) }}", "way"),
              FailsWith(kInvalid, "line 2: no way"));
  EXPECT_THAT(Marked("\n\n{{ y.z }}"), FailsWith(kInvalid, "line 3: 'y' is undefined"));
  EXPECT_THAT(Marked("{{ x + 1 }}"), FailsWith(kInvalid, "cannot add str and int"));
  EXPECT_THAT(Marked("{{ [].append(1) }}"), FailsWith(kInvalid, "cannot change a list"));
  EXPECT_THAT(Marked("{{ 9 ** 99 }}"), FailsWith(kInvalid, "too large"));
  const Status quoting = Marked("{{ raise_exception(x) }}", std::string(100'000, 'a')).status();
  EXPECT_LT(quoting.message().size(), 1000);
}

TEST(RenderTest, AnErrorQuotesWholeCharacters) {
  EXPECT_THAT(Marked("{{ '%é' % 1 }}"), FailsWith(kInvalid, "the format 'é' is not supported"));
}

TEST(RenderTest, NoDateDependsOnTheMachinesTimeZone) {
  for (const std::string_view format : {"%Z", "%d %z", "%s", "%^10Z", "%%%Es"}) {
    EXPECT_THAT(Marked("{{ strftime_now(x) }}", format), FailsWith(kInvalid, "time zone"));
  }
  EXPECT_EQ(Marked("{{ strftime_now('%%Z %-ds %') }}").value(), "%Z 3s %");
}

TEST(LimitsTest, RunawayTemplatesAreStopped) {
  const Limits limits = {.max_steps = 200'000, .max_output_bytes = 100'000};
  const auto forty_times = [](std::string_view first, std::string_view next) {
    return fmt::format(
        "{{% set n = namespace(v={}) %}}{{% for i in range(40) %}}"
        "{{% set n.v = {} %}}{{% endfor %}}",
        first, next);
  };
  const std::pair<std::string, std::string_view> cases[] = {
      {"{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
       "200000 steps"},
      {"{{ '' * 10 ** 18 }}", "200000 steps"},
      {"{{ 1 ** (10 ** 18) }}", "200000 steps"},
      {"{{ range(10 ** 9) }}", "200000 steps"},
      {forty_times("[1]", "n.v + n.v"), "200000 steps"},
      {forty_times("1", "[n.v, n.v]") + "{{ n.v == n.v }}", "200000 steps"},
      {forty_times("1", "[n.v, n.v]") + "{{ n.v | tojson }}", "limit of"},
      {forty_times("'a'", "n.v + n.v"), "100000 bytes"},
      {forty_times("'aa'", "n.v.replace('a', n.v)"), "limit of"},
      {"{% for i in range(9999) %}eleven bytes{% endfor %}", "100000 bytes"},
      {forty_times("1", "[[[[[[[[n.v]]]]]]]]"), "nested more than 256 deep"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "1000 levels"},
      {"{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", "1000 levels"},
      {"{{ 1" + Repeated("+1", 50'000) + " }}", "1000 levels"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(Marked(source, "", limits), FailsWith(kInvalid, message)) << source.substr(0, 200);
  }
}

TEST(LimitsTest, DeepSyntaxIsRefusedWithoutOverflowingTheStack) {
  for (const std::string_view opener : {"(", "[", "-", "not ", "1 if 1 else "}) {
    EXPECT_THAT(Template::Parse("{{ " + Repeated(opener, 20'000) + "1 }}"),
                FailsWith(kInvalid, "levels"));
  }
  EXPECT_THAT(Template::Parse(Repeated("{% if x %}", 20'000)), FailsWith(kInvalid, "levels"));
  EXPECT_THAT(Template::Parse("{% set " + Repeated("(", 20'000) + " %}"),
              FailsWith(kInvalid, "levels"));
}

// Steps count the bytes that are copied, so a bound on them shows that the work is linear.
TEST(LimitsTest, AccumulatingAStringTakesLinearWork) {
  constexpr int kPasses = 20'000;
  EXPECT_EQ(Marked(fmt::format("{{% set n = namespace(s='') %}}{{% for i in range({}) %}}"
                               "{{% set n.s = n.s + '<' + x + '>' %}}{{% endfor %}}"
                               "{{{{ n.s | length }}}}",
                               kPasses),
                   std::string(98, 'a'), {.max_steps = 60 * kPasses})
                .value(),
            std::to_string(100 * kPasses));
}

TEST(TemplateTest, ThreadsShareOneTemplate) {
  ASSERT_OK_AND_ASSIGN(const Template parsed,
                       Template::Parse("{% for i in range(500) %}{{ 'n' + n ~ i }}{% endfor %}"));
  std::vector<std::jthread> threads;
  for (const std::string_view name : {"a", "b", "c", "d"}) {
    threads.emplace_back([&parsed, name] {
      Dict variables;
      variables.Set("n", Text::Borrow(name));
      std::string expected;
      for (int i = 0; i < 500; ++i) expected += fmt::format("n{}{}", name, i);
      EXPECT_EQ(parsed.Render(variables, absl::CivilDay())->view(), expected);
    });
  }
}

}  // namespace
}  // namespace reprise::jinja
