#pragma once

#include "common/jinja/ast.h"
#include "common/jinja/text.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// Runs a template. Its own assignments hide `variables`, which hide `globals`. Needs a Sandbox.
// Throws Error, with a line number.
Text RunProgram(const ast::Program& program, const Dict& variables, const Dict& globals);

}  // namespace reprise::jinja
