reprise_library(reprise_fuzz_support SOURCES fuzzer.cc DEPS reprise_text)
reprise_library(reprise_byte_tokenizer SOURCES byte_tokenizer.cc DEPS reprise_text)
add_library(reprise_json_mutator OBJECT json_mutator.cc)
_reprise_configure(reprise_json_mutator DEPS reprise_base)

add_custom_target(fuzzers)

# Builds test-bin/NAME_fuzzer, and tests it on corpus/NAME and then on RUNS inputs from a fixed
# seed. JSON says that most inputs are JSON, and are to be changed a value at a time as well.
function(reprise_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG JSON RUNS "SOURCES;DEPS")
  set(target ${name}_fuzzer)
  reprise_test_program(${target}
    SOURCES ${target}.cc ${ARG_SOURCES}
    DEPS reprise_fuzz_support ${ARG_DEPS})
  if(ARG_JSON)
    target_link_libraries(${target} PRIVATE reprise_json_mutator)
  endif()
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${target})
  add_test(NAME ${target}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/fuzz.sh $<TARGET_FILE:${target}> -seed=1 -runs=${ARG_RUNS})
endfunction()

reprise_library(reprise_request_path SOURCES request_path.cc
  DEPS reprise_byte_tokenizer reprise_scheduler)

reprise_fuzzer(constraint JSON RUNS 3000 DEPS reprise_constraint)
reprise_fuzzer(grpc_request JSON RUNS 10000 DEPS reprise_request_path)
reprise_fuzzer(http_framing RUNS 50000 DEPS reprise_http)
reprise_fuzzer(http_request JSON RUNS 10000
  DEPS reprise_anthropic reprise_request_path reprise_responses)
reprise_fuzzer(json JSON RUNS 20000)
reprise_fuzzer(kv_files RUNS 2000 DEPS reprise_test_support reprise_tiers)
reprise_fuzzer(model_config JSON RUNS 10000 DEPS reprise_chat reprise_families)
reprise_fuzzer(rank_command RUNS 50000 DEPS reprise_kernel_contract)
reprise_fuzzer(receipt JSON RUNS 10000 DEPS reprise_scheduler)
reprise_fuzzer(reply RUNS 10000 DEPS reprise_reply)
reprise_fuzzer(safetensors JSON RUNS 10000 DEPS reprise_checkpoint reprise_test_support)
reprise_fuzzer(template RUNS 20000 DEPS reprise_jinja)
reprise_fuzzer(tenants JSON RUNS 10000 DEPS reprise_scheduler)
reprise_fuzzer(text RUNS 5000 DEPS reprise_byte_tokenizer)
reprise_fuzzer(tokenizer_file JSON RUNS 5000)
reprise_fuzzer(torch_file RUNS 50000 DEPS reprise_checkpoint)
reprise_fuzzer(trace JSON RUNS 10000 DEPS reprise_trace)
