reprise_test(jinja_test SOURCES jinja_test.cc DEPS reprise_jinja)
reprise_test_program(render_template SOURCES render_template.cc DEPS reprise_chat)
target_compile_options(render_template PRIVATE -O0)
