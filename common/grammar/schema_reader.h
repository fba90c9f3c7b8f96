// What a JSON schema says, with its references followed and its combinations multiplied out.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "common/base/json.h"
#include "common/grammar/pattern.h"

namespace reprise::grammar {

// Schemas that a value must meet all of.
using Schemas = std::vector<const Json*>;

// The same, with nothing left to follow: each is an object, and only its own keywords count.
struct Shape {
  Schemas schemas;

  // The values of a keyword, in the schemas that have it.
  std::vector<const Json*> Find(std::string_view keyword) const;
  // The greatest or least value of a keyword that is a count.
  int Least(std::string_view keyword) const;
  int Most(std::string_view keyword) const;  // kUnbounded if there is none.
  // What it costs to find and read its keywords once.
  int64_t StepsToRead() const;
};

enum JsonTypes : uint8_t {
  kNull = 1 << 0,
  kBoolean = 1 << 1,
  kInteger = 1 << 2,
  kFraction = 1 << 3,
  kString = 1 << 4,
  kArray = 1 << 5,
  kObject = 1 << 6,
  kAnyType = (1 << 7) - 1,
};

// These take numerals too. A long double holds every double and every 64-bit integer.
bool IsNumber(const Json& value);
long double ValueOf(const Json& number);

int TypeOf(const Json& value);
int TypesOf(const Shape& shape);
// Null if `schema` is no object, or lacks the keyword.
const Json* FindKeyword(const Json& schema, std::string_view keyword);

class SchemaReader {
 public:
  // These outlive the reader.
  SchemaReader(const Json& root, std::string_view field, Budget& budget);
  ~SchemaReader();

  // A value meets `schemas` if it has any of these shapes. Each keyword in them has been checked
  // for its form, and is one that json_schema.cc enforces or refuses.
  StatusOr<std::vector<Shape>> ShapesOf(const Schemas& schemas);

  // The values that its `enum` and `const` leave, if it has either. They have one of its types.
  std::optional<std::vector<const Json*>> ListedValues(const Shape& shape);
  // What the value of a property must meet, surely or perhaps.
  StatusOr<Schemas> SchemasOfProperty(const Shape& shape, const std::string& name,
                                      Pattern::Reading reading);

  // `place` is the value of `keyword`, or a value within it.
  StatusOr<const Pattern*> ReadPattern(const std::string& text, const Json& place,
                                       std::string_view keyword);
  // The names that a key of `patternProperties` matches. `place` is its value.
  StatusOr<const Dfa*> NamesOf(const std::string& text, const Json& place,
                               Pattern::Reading reading);

  // An error about the value at `place`. `why` follows the keyword, as in "is not supported".
  Status Refuse(const Json& place, std::string_view keyword, std::string_view why) const;
  Status CheckBudget(const Json& place, std::string_view keyword) const;

 private:
  struct Expansion;

  Status CheckKeywords(const Json& schema);
  // Refuses an id in `schema` that would change what a `$ref` in `within` means.
  Status CheckBase(const Json& schema, const Json& within);
  // Adds the schemas of the `patterns` that match. Returns whether `additionalProperties` applies.
  StatusOr<bool> MatchPatterns(const Json& patterns, const std::string& name,
                               Pattern::Reading reading, Schemas& all);
  StatusOr<const Json*> Follow(const Json& reference);
  Status Include(const Json& schema, Schemas path, Expansion& expansion);
  Status IncludeKeyword(const std::string& keyword, const Json& value, const Schemas& path,
                        Expansion& expansion);
  Status Expand(Expansion expansion, bool check_overlap, std::vector<Shape>& shapes);
  Status CheckNoOverlap(const Json& branches, const Schemas& path, const Expansion& expansion);
  // False wherever that cannot be shown.
  StatusOr<bool> HasNoValue(Expansion expansion, int depth);
  StatusOr<bool> HasNoValue(const Shape& shape, int depth);

  const Json& root_;
  const bool is_older_draft_;
  const std::string_view field_;
  Budget& budget_;
  absl::flat_hash_set<const Json*> checked_;
  absl::flat_hash_map<std::string, const Json*> targets_;
  std::map<const Json*, absl::flat_hash_map<std::string, const Json*>> properties_;
  std::map<std::string, Pattern> patterns_;
  std::map<std::pair<std::string, Pattern::Reading>, Dfa> dfas_;
  std::map<const Json*, std::unique_ptr<Json>> discriminators_;  // Schemas that require them.
};

}  // namespace reprise::grammar
