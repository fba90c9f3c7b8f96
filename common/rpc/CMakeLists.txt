# What needs no gRPC is apart, so that options and policies can use it.
reprise_library(reprise_endpoint SOURCES endpoint.cc signals.cc DEPS reprise_base)

reprise_library(reprise_rpc
  SOURCES channel.cc library_logs.cc server.cc
  DEPS reprise_endpoint reprise_grpc gRPC::grpc++_reflection)
