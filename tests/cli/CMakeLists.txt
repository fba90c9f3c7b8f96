reprise_test(cli_test SOURCES worker_shares_test.cc DEPS reprise_launcher)
