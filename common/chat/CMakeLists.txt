reprise_library(reprise_chat
  SOURCES chat_checks.cc chat_template.cc grammar_memo.cc openai_prompt.cc prompt_builder.cc
          reply_plan.cc template_date.cc template_files.cc template_habits.cc
          template_variables.cc
  DEPS reprise_jinja reprise_checkpoint reprise_reply reprise_text)
# Most of these files include the JSON library, which takes longer to compile than they do.
set_target_properties(reprise_chat PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
