reprise_library(reprise_trace SOURCES trace.cc DEPS reprise_base)
