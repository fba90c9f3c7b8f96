#include "kernels/cuda/backend/step_timer.h"

#include <nvtx3/nvToolsExt.h>

namespace reprise::cuda {

Status StepTimer::Begin(std::string name) {
  nvtxRangePushA(name.c_str());
  names_.push_back(std::move(name));
  return Mark(2 * names_.size() - 2);
}

Status StepTimer::End() {
  nvtxRangePop();
  return Mark(2 * names_.size() - 1);
}

Status StepTimer::Mark(size_t index) {
  while (marks_.size() <= index) {
    ASSIGN_OR_RETURN(Event mark, gpu_.MakeEvent(/*timed=*/true));
    marks_.push_back(std::move(mark));
  }
  return ToStatus(cudaEventRecord(marks_[index].get(), gpu_.queue().stream), "record an event");
}

Status StepTimer::Collect(OperationTimes& totals) {
  for (size_t i = 0; i < names_.size(); ++i) {
    ASSIGN_OR_RETURN(const double seconds, SecondsBetween(marks_[2 * i], marks_[2 * i + 1]));
    OperationTime& total = totals[names_[i]];
    total = {names_[i], total.calls + 1, total.seconds + seconds};
  }
  names_.clear();
  return OkStatus();
}

}  // namespace reprise::cuda
