reprise_test(reply_test SOURCES reply_parser_test.cc DEPS reprise_reply)
