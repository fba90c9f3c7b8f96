#include "common/flags/vllm_flags.h"

#include <algorithm>
#include <iterator>
#include <string>

namespace reprise {
namespace {

// Held against vLLM 0.36.0.
constexpr VllmFlag kVllmFlags[] = {
    {"--allowed-origins", "cors-origins", "takes origins separated by commas"},
    {"--api-key", "tenants", "names a file of keys' hashes"},
    {"--async-scheduling", "", "there is nothing to turn on"},
    {"--block-size", "chunk-tokens", ""},
    {"--compilation-config", "", "nothing is compiled at start-up"},
    {"-cc", "", "nothing is compiled at start-up"},
    {"--data-parallel-size", "workers", ""},
    {"-dp", "workers", ""},
    {"--default-chat-template-kwargs", "", "each request sends its own chat_template_kwargs"},
    {"--device-memory-utilization", "memory-fraction", "is a share of the free memory"},
    {"--distributed-executor-backend", "", "ranks are threads, or processes that meet at --leader"},
    {"--download-dir", "", "the folder is $HF_HUB_CACHE"},
    {"--dtype", "", "models run in bf16, or in the format of their weights"},
    {"--enable-auto-tool-choice", "", "tool calls are always read"},
    {"--enable-chunked-prefill", "", "prefill is always chunked"},
    {"--enable-expert-parallel", "", "every rank holds a part of each expert"},
    {"-ep", "", "every rank holds a part of each expert"},
    {"--enable-log-requests", "", "every request is logged, without its text"},
    {"--enable-lora", "adapters", "has --adapter-root beside it"},
    {"--enable-prefix-caching", "prefix-cache", "is on by default"},
    {"--enable-prompt-tokens-details", "", "cached tokens are always reported"},
    {"--enable-request-id-headers", "", "every reply has X-Request-Id"},
    {"--enforce-eager", "", "nothing is compiled at start-up"},
    {"--generation-config", "", "the model's own generation_config.json always applies"},
    {"--gpu-memory-utilization", "memory-fraction", "is a share of the free memory"},
    {"--hf-overrides", "", "you edit config.json in a copy of the model"},
    {"--hf-token", "", "the token is $HF_TOKEN"},
    {"--kv-cache-dtype", "kv-dtype", "takes bf16 or fp8"},
    {"--kv-cache-memory-bytes", "kv-cache-tokens", "counts tokens"},
    {"--kv-offloading-size", "kv-host-gb", ""},
    {"--kv-transfer-config", "kv-transfer", "is on by default"},
    {"--language-model-only", "", "only the language model is ever loaded"},
    {"--limit-mm-per-prompt", "", "a prompt is only text"},
    {"--load-format", "random-weights",
     "stands for the format dummy; other weights must be safetensors"},
    {"--lora-modules", "adapters", "takes NAME=DIR separated by commas"},
    {"--master-addr", "leader", "takes HOST:PORT"},
    {"--master-port", "leader", "takes HOST:PORT"},
    {"--max-cpu-loras", "", "every adapter stays in host memory"},
    {"--max-logprobs", "", "the limit is always 20"},
    {"--max-lora-rank", "", "every rank up to 128 is served"},
    {"--max-loras", "adapter-memory-gb", "counts GiB"},
    {"--max-model-len", "max-context", ""},
    {"--max-num-batched-tokens", "step-tokens", "has --mixed-step-tokens beside it"},
    {"--max-num-queued-reqs", "max-queued", "is for each tenant"},
    {"--max-num-seqs", "slots", ""},
    {"--nnodes", "tp", "counts the GPUs of all hosts"},
    {"--node-rank", "rank", "counts GPUs"},
    {"--otlp-traces-endpoint", "otlp-endpoint", "speaks OTLP over HTTP"},
    {"--override-generation-config", "", "you edit generation_config.json in a copy of the model"},
    {"--pipeline-parallel-size", "", "there is no pipeline parallelism"},
    {"-pp", "", "there is no pipeline parallelism"},
    {"--port", "http-port", ""},
    {"--quantization", "", "the weights' format is read from the checkpoint"},
    {"-q", "", "the weights' format is read from the checkpoint"},
    {"--reasoning-parser", "reply-format", "is seldom needed"},
    {"--revision", "model", "takes OWNER/NAME@REVISION"},
    {"--scheduling-policy", "", "priority is always honoured, but a higher number goes first"},
    {"--seed", "", "only a request has a seed"},
    {"--served-model-name", "model-name", "has --model-aliases for further names"},
    {"--shutdown-timeout", "drain-timeout", "needs a unit, as in 30s"},
    {"--spec-method", "draft", "is not needed with --draft-model"},
    {"--spec-model", "draft-model", ""},
    {"--spec-tokens", "draft-tokens", ""},
    {"--speculative-config", "draft", "has --draft-model and --draft-tokens beside it"},
    {"--ssl-ca-certs", "tls-client-ca", ""},
    {"--ssl-certfile", "tls-cert", ""},
    {"--ssl-keyfile", "tls-key", ""},
    {"--structured-outputs-config", "", "structured output needs no setting"},
    {"--tensor-parallel-size", "tp", ""},
    {"-tp", "tp", ""},
    {"--tool-call-parser", "reply-format", "is seldom needed"},
    {"--trust-remote-code", "", "a model's code is never run"},
    {"--uvicorn-log-level", "log-level", ""},
};

}  // namespace

const VllmFlag* FindVllmFlag(std::string_view spelling) {
  std::string name(spelling.substr(0, spelling.find('.')));
  std::ranges::replace(name, '_', '-');
  if (name.starts_with("--no-")) name.erase(2, 3);
  const VllmFlag* const found = std::ranges::find(kVllmFlags, name, &VllmFlag::theirs);
  return found == std::end(kVllmFlags) ? nullptr : found;
}

}  // namespace reprise
