reprise_library(reprise_kernel_contract SOURCES step_plan.cc weight_format.cc DEPS reprise_base)
