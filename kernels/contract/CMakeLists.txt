reprise_library(reprise_kernel_contract SOURCES adapters.cc step_plan.cc weight_format.cc DEPS reprise_base)
