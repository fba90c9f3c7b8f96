reprise_test(cache_test SOURCES chunk_key_test.cc eviction_order_test.cc DEPS reprise_cache)
