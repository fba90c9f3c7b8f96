reprise_library(reprise_kernel_contract SOURCES adapters.cc state_plan.cc step_plan.cc weight_format.cc DEPS reprise_base)
