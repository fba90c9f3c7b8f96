#include "common/grammar/json_number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "common/base/json_digits.h"

namespace reprise::grammar {
namespace {

using Fixed = absl::int128;

constexpr int kWholeDigits = 20;
constexpr int kPlaces = 18;
constexpr int64_t kUnit = 1'000'000'000'000'000'000;

Fixed TooLarge() { return Fixed{kUnit} * kUnit * 100; }

// At least `width` digits of a value that is not negative.
std::string DigitsOf(Fixed value, size_t width) {
  std::string digits;
  for (; value > 0 || digits.size() < width; value /= 10) {
    digits += static_cast<char>('0' + static_cast<int>(value % 10));
  }
  std::ranges::reverse(digits);
  return digits;
}

// The least value that is not below the shortest decimal for `number`.
Fixed RoundedUp(double number) {
  if (std::abs(number) >= 1e20) return number < 0 ? -TooLarge() : TooLarge();
  if (number == std::trunc(number)) return Fixed{number} * kUnit;
  std::array<char, 400> text{};
  const char* const end =
      std::to_chars(text.begin(), text.end(), std::abs(number), std::chars_format::fixed).ptr;
  const std::string_view decimal(text.data(), end);
  const size_t point = decimal.find('.');
  Fixed size = 0;
  for (size_t i = 0; i <= point + kPlaces; ++i) {
    if (i != point) size = size * 10 + (i < decimal.size() ? decimal[i] - '0' : 0);
  }
  return number < 0 ? -size : size + (decimal.size() > point + 1 + kPlaces ? 1 : 0);
}

Fixed CeilDivide(Fixed value, Fixed by) { return value / by + (value % by > 0 ? 1 : 0); }

// The least number and the least integer that meet a floor at `sign` times `bound`.
std::pair<Fixed, Fixed> LeastAbove(const Json& bound, int sign, bool exclusive) {
  // The nearest double may lie on either side of a numeral.
  if (const std::optional<std::string_view> numeral = NumeralOf(bound)) {
    const Fixed least = RoundedUp(std::nextafter(sign * NearestDouble(*numeral), INFINITY));
    return {least, CeilDivide(least, kUnit) * kUnit};
  }
  double number = sign * bound.get<double>();
  Fixed exact = RoundedUp(number);
  if (bound.is_number_unsigned()) {
    exact = Fixed{bound.get<uint64_t>()} * sign * kUnit;
  } else if (bound.is_number_integer()) {
    exact = Fixed{bound.get<int64_t>()} * sign * kUnit;
  }
  const bool whole = number == std::trunc(number);
  if (exclusive || RoundedUp(number) < exact) number = std::nextafter(number, INFINITY);
  return {RoundedUp(number), CeilDivide(exclusive && whole ? exact + 1 : exact, kUnit) * kUnit};
}

class Digits {
 public:
  Digits(Grammar& grammar, int places) : grammar_(grammar), places_(places) {}

  Part Signed(Fixed least, Fixed most) {
    std::vector<Part> signs;
    if (least > most) return grammar_.Choice({});
    if (most >= 0) signs.push_back(Unsigned(std::max<Fixed>(least, 0), most));
    if (least < 0) {
      const Fixed nearest = std::max<Fixed>(-most, places_ > 0 ? 1 : kUnit);
      signs.push_back(grammar_.Sequence({grammar_.Text("-"), Unsigned(nearest, -least)}));
    }
    return grammar_.Choice(std::move(signs));
  }

 private:
  Part Digit(char first, char last) {
    return grammar_.Characters(CharacterSet::Between(first, last));
  }

  Part Fraction() {
    const Part digits = grammar_.Repeat(Digit('0', '9'), 1, places_);
    return grammar_.Optional(grammar_.Sequence({grammar_.Text("."), digits}));
  }

  Part Unsigned(Fixed least, Fixed most) {
    std::string low = DigitsOf(least, kPlaces + 1);
    std::string high = DigitsOf(most, kPlaces + 1);
    const int shortest = static_cast<int>(low.size()) - kPlaces;
    const int longest = static_cast<int>(high.size()) - kPlaces;
    low.resize(shortest + places_);
    high.resize(longest + places_);
    if (shortest == longest) return Between(low, high, shortest);
    const Part middle = grammar_.Sequence(
        {Digit('1', '9'), grammar_.Repeat(Digit('0', '9'), shortest, longest - 2), Fraction()});
    return grammar_.Choice({Between(low, std::string(low.size(), '9'), shortest), middle,
                            Between('1' + std::string(high.size() - 1, '0'), high, longest)});
  }

  // Digits from `low` to `high`, which are equally long. The point comes after `whole` of them, and
  // `whole` is negative once it has been passed. Zeros at the end of a fraction may be left out.
  Part Between(std::string_view low, std::string_view high, int whole) {
    const bool from_zero = low.find_first_not_of('0') == std::string_view::npos;
    if (from_zero && high.find_first_not_of('9') == std::string_view::npos) {
      if (whole < 0) return grammar_.Repeat(Digit('0', '9'), 0, static_cast<int>(low.size()));
      return grammar_.Sequence({grammar_.Repeat(Digit('0', '9'), whole, whole), Fraction()});
    }
    const std::string zeros(low.size() - 1, '0');
    const std::string nines(low.size() - 1, '9');
    std::vector<Part> choices;
    const auto add = [&](char first, char last, std::string_view from, std::string_view to) {
      if (first > last) return;
      choices.push_back(grammar_.Sequence({Digit(first, last), Between(from, to, whole - 1)}));
    };
    if (low[0] == high[0]) {
      add(low[0], low[0], low.substr(1), high.substr(1));
    } else {
      const bool low_binds = low.substr(1) != zeros;
      const bool high_binds = high.substr(1) != nines;
      if (low_binds) add(low[0], low[0], low.substr(1), nines);
      add(static_cast<char>(low[0] + low_binds), static_cast<char>(high[0] - high_binds), zeros,
          nines);
      if (high_binds) add(high[0], high[0], zeros, high.substr(1));
    }
    Part rest = grammar_.Choice(std::move(choices));
    if (whole == 0) rest = grammar_.Sequence({grammar_.Text("."), rest});
    return whole <= 0 && from_zero ? grammar_.Optional(rest) : rest;
  }

  Grammar& grammar_;
  const int places_;
};

}  // namespace

NumberRange::NumberRange()
    : numbers_{1 - TooLarge(), TooLarge() - 1}, integers_{kUnit - TooLarge(), TooLarge() - kUnit} {
  static_assert(kWholeDigits == kPlaces + 2);  // As TooLarge has it.
}

void NumberRange::RaiseFloor(const Json& bound, bool exclusive) {
  const auto [number, integer] = LeastAbove(bound, 1, exclusive);
  numbers_.least = std::max(numbers_.least, number);
  integers_.least = std::max(integers_.least, integer);
  bounded_ = true;
}

void NumberRange::LowerCeiling(const Json& bound, bool exclusive) {
  const auto [number, integer] = LeastAbove(bound, -1, exclusive);
  numbers_.most = std::min(numbers_.most, -number);
  integers_.most = std::min(integers_.most, -integer);
  bounded_ = true;
}

Part NumberRange::AddNumbers(Grammar& grammar) const {
  const Part plain = Digits(grammar, kPlaces).Signed(numbers_.least, numbers_.most);
  if (bounded_) return plain;
  const Part exponent =
      grammar.Sequence({grammar.Characters(CharacterSet::Of("eE")),
                        grammar.Optional(grammar.Characters(CharacterSet::Of("+-"))),
                        grammar.Repeat(grammar.Characters(CharacterSet::Between('0', '9')), 1, 2)});
  return grammar.Sequence({plain, grammar.Optional(exponent)});
}

Part NumberRange::AddIntegers(Grammar& grammar) const {
  return Digits(grammar, 0).Signed(integers_.least, integers_.most);
}

std::optional<Part> NumberRange::AddMultiples(Grammar& grammar, int64_t factor) const {
  constexpr int kMostMultiples = 1000;
  const Fixed first = CeilDivide(integers_.least / kUnit, factor);
  const Fixed last = -CeilDivide(-integers_.most / kUnit, factor);
  if (last - first >= kMostMultiples) return std::nullopt;
  std::vector<Part> multiples;
  for (Fixed i = first; i <= last && grammar.budget().Spend(kWholeDigits); ++i) {
    multiples.push_back(
        grammar.Text(i < 0 ? "-" + DigitsOf(-i * factor, 1) : DigitsOf(i * factor, 1)));
  }
  return grammar.Choice(std::move(multiples));
}

}  // namespace reprise::grammar
