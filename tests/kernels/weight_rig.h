#pragma once

#include "tests/kernels/device.h"

namespace reprise {

// Runs the product that suits a weight's use. The parts of a sliced one are added.
class WeightRig {
 public:
  WeightRig(Backend& backend, const Weight& weight, int max_rows)
      : inputs_(weight.spec().inputs),
        columns_(weight.spec().outputs / (weight.spec().use == WeightUse::kGated ? 2 : 1)),
        x_(backend, max_rows, inputs_),
        scratch_(backend, (2 + std::ssize(weight.spec().slice_ends)) * max_rows, columns_),
        adder_(backend, max_rows, columns_),
        out_(backend, max_rows, columns_) {
    program_ = Must(backend.Compile(SpecForRows(max_rows), [this, &weight](Operations& ops) {
      const Matrix<Bf16> x = x_.Top(ops.rows());
      const Matrix<Bf16> out = out_.Top(ops.rows());
      if (weight.spec().use == WeightUse::kPlain) return ops.Multiply(x, weight, out);
      if (weight.spec().use == WeightUse::kGated) {
        return ops.MultiplyGated(x, weight, scratch_.data(), out);
      }
      adder_.Add(ops, ops.MultiplySliced(x, weight, true, scratch_.data()), out);
    }));
  }

  int columns() const { return columns_; }

  std::vector<Bf16> Run(std::span<const Bf16> x) {
    const int rows = std::ssize(x) / inputs_;
    x_.Upload(x);
    out_.Poison(rows);
    RunStep(*program_, PlanOfRows(rows));
    return out_.Download(rows);
  }

 private:
  int inputs_;
  int columns_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> scratch_;
  PartAdder adder_;
  DeviceMatrix<Bf16> out_;
  std::unique_ptr<Program> program_;
};

}  // namespace reprise
