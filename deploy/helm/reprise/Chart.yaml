apiVersion: v2
name: reprise
description: LLM chat over gRPC and HTTP, with a bit-exact prefix cache
type: application
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes and the sleep hook.
kubeVersion: ">=1.30.0-0"
