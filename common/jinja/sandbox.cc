#include "common/jinja/sandbox.h"

#include "common/jinja/error.h"

namespace reprise::jinja {

Sandbox::Sandbox(const Limits& limits) : limits_(limits), steps_left_(limits.max_steps) {
  current = this;
}

Sandbox::~Sandbox() { current = nullptr; }

void Sandbox::CheckTextSize(size_t bytes) {
  if (current != nullptr && bytes > current->limits_.max_output_bytes) {
    Fail("the text is longer than the limit of {} bytes", current->limits_.max_output_bytes);
  }
}

void Sandbox::FailSteps() const {
  Fail("rendering takes more than the limit of {} steps", limits_.max_steps);
}

void Sandbox::FailDepth() const {
  Fail("rendering nests deeper than the limit of {} levels", limits_.max_depth);
}

}  // namespace reprise::jinja
