reprise_test(chat_test
  SOURCES chat_template_test.cc openai_prompt_test.cc
  DEPS reprise_chat)
set_target_properties(chat_test PROPERTIES UNITY_BUILD ON)
